"""The stages of `model.reader.Reader`."""

import math

import numpy as np
from numpy import float32, int32

from edt_augment.kernels.compiled.colour import plane_of
from edt_augment.kernels.compiled.jit import inlined, specialised
from edt_augment.kernels.compiled.machine import clip, item, stack, white
from edt_augment.kernels.subject import OCTAVES, POSE_FEATURES, WINDOW_REACH


@specialised
def colour_features(channels, step, side, averaged, layout):
    """`Reader.features` from (HINGES, C + 1) hinges, whose last column is the bias."""
    planes, cells = channels if step == 1 else 1, side * side
    size = channels * cells

    def loop(images, all_features, hinges):
        height, width, plane = *images.shape[1:3], plane_of(images, step)
        glimpse, row = stack(float32, size), width * step
        lefts, rights = stack(int32, side), stack(int32, side)
        room = np.empty((planes, row if averaged else 0), float32)
        for x in range(side):
            lefts[x] = x * width // side if averaged else (2 * x + 1) * width // (2 * side)
            rights[x] = ((x + 1) * width + side - 1) // side
        for b in range(len(images)):
            image, features = item(images, b), item(all_features, b)
            for y in range(side):
                if averaged:
                    top, bottom = y * height // side, ((y + 1) * height + side - 1) // side
                    sums = item(room, 0)
                    for c in range(planes):
                        for i in range(row):
                            sums[c * row + i] = 0
                        for line in range(top, bottom):
                            for i in range(row):
                                sums[c * row + i] += float32(image[c * plane + line * row + i])
                    for x in range(side):
                        scale = float32(1) / (white(image) * float32((bottom - top) * (rights[x] - lefts[x])))
                        for c in range(channels):
                            total = float32(0)
                            for i in range(lefts[x], rights[x]):
                                total += sums[i * step + c * (row if step == 1 else 1)]
                            glimpse[c * cells + y * side + x] = total * scale
                else:
                    start = (2 * y + 1) * height // (2 * side) * row
                    for x in range(side):
                        for c in range(channels):
                            level = float32(image[start + lefts[x] * step + c * plane])
                            glimpse[c * cells + y * side + x] = level / white(image)
            for h in range(len(hinges)):
                hinge, total = item(hinges, h), float32(0)
                for i in range(cells):
                    level = hinge[channels]
                    for c in range(channels):
                        level += hinge[c] * glimpse[c * cells + i]
                    total += level if level > 0 else float32(0)
                features[h] = math.sqrt(total / float32(cells))
            for i in range(size if layout else 0):
                features[len(hinges) + i] = math.sqrt(glimpse[i])

    return loop


@inlined
def _taps(place, length):
    """Two neighbouring pixels and their weights, which are zero beyond the edge."""
    first = int32(clip(place, 0, length - 2))
    return first, clip(1 - abs(place - first), 0, 1), clip(1 - abs(place - first - 1), 0, 1)


@specialised
def object_features(_channels, _step, side):
    """`subject.describe`, from a `Subject`'s (B, H, W, 1) weights and its pose."""
    fine, cells = 2 * side, side * side

    def loop(all_weights, all_features, poses):
        height, width = all_weights.shape[1:3]
        columns, lefts, rights = stack(int32, fine), stack(float32, fine), stack(float32, fine)
        for b in range(len(all_weights)):
            weights, features, pose = item(all_weights, b), item(all_features, b), item(poses, b)
            for k, value in enumerate(
                (pose[0] / width, pose[1] / height, math.log(pose[4] / max(height, width)) / 4)
            ):
                sine, cosine = math.sin(value * math.pi), math.cos(value * math.pi)
                for i in range(k * OCTAVES, (k + 1) * OCTAVES):
                    features[i], features[POSE_FEATURES // 2 + i] = (sine + 1) / 2, (cosine + 1) / 2
                    sine, cosine = 2 * sine * cosine, cosine * cosine - sine * sine
            reach, greatest = WINDOW_REACH * pose[4], float32(1e-6)
            for x in range(fine):
                columns[x], lefts[x], rights[x] = _taps(
                    pose[0] + (width - 1) / 2 + reach * ((2 * x + 1) / fine - 1), width
                )
            for i in range(cells):
                features[POSE_FEATURES + i] = 0
            for y in range(fine):
                top, upper, lower = _taps(
                    pose[1] + (height - 1) / 2 + reach * ((2 * y + 1) / fine - 1), height
                )
                for x in range(fine):
                    at = top * width + columns[x]
                    value = upper * (lefts[x] * weights[at] + rights[x] * weights[at + 1])
                    value += lower * (lefts[x] * weights[at + width] + rights[x] * weights[at + width + 1])
                    features[POSE_FEATURES + y // 2 * side + x // 2] += value
                    greatest = value if value > greatest else greatest
            for i in range(cells):
                features[POSE_FEATURES + i] /= float32(4) * greatest

    return loop


@inlined
def _layer(weights, index, inputs, count):
    row = item(weights, index)
    total = row[count]
    for i in range(count):
        total += row[i] * inputs[i]
    return total


@specialised
def classify(_channels, _step, count, width, directions):
    """`Reader.codes` from (B, frames, count, 1) features. Each layer's last column is its bias."""

    def loop(features, codes, hidden_layer, output_layer, projections, margin):
        before, after, share = stack(float32, width), stack(float32, width), float32(1 / features.shape[1])
        for b in range(len(features)):
            for i in range(width):
                before[i] = after[i] = 0
            for frame in range(features.shape[1]):
                for i in range(width):
                    level = share * _layer(hidden_layer, i, item(features[b], frame), count)
                    before[i] += level
                    after[i] += clip(level, 0, np.inf)
            code, best, second = 0, -np.inf, -np.inf
            for i in range(len(output_layer)):
                logit = _layer(output_layer, i, after, width)
                if logit > best:
                    code, best, second = i, logit, best
                elif logit > second:
                    second = logit
            distance = float32(0)
            for i in range(directions):
                away = _layer(projections[code], i, before, width)
                distance += away * away
            item(codes, b)[0] = code if best - second >= margin and distance <= 1 else -1

    return loop

"""The stages of `model.reader.Reader`."""

import math
from functools import cache

import numpy as np
from numpy import float32, int32

from edt_augment.algebra.scale import TICK_BITS
from edt_augment.kernels.compiled.base import at
from edt_augment.kernels.compiled.jit import compiled, helper, inlined, specialised
from edt_augment.kernels.compiled.machine import clip, fma, item, load, stack, store, white
from edt_augment.kernels.compiled.subject import weight
from edt_augment.kernels.subject import OCTAVES, POSE_FEATURES, WINDOW_REACH

# The logits that are worked out at once.
GROUP = 32


@specialised
def colour_features(channels, step, side, averaged, layout):
    """`Reader.features` from (HINGES, C + 1) hinges, whose last column is the bias.

    The `room` holds the glimpse, and the sums of one band of rows.
    """
    planes, cells = channels if step == 1 else 1, side * side
    size = channels * cells

    def loop(images, all_features, hinges, room):
        height, width = images.shape[1:3]
        row, pixels = width * step, height * width
        lefts, rights = stack(int32, side), stack(int32, side)
        for x in range(side):
            lefts[x] = x * width // side if averaged else (2 * x + 1) * width // (2 * side)
            rights[x] = ((x + 1) * width + side - 1) // side
        for b in range(len(images)):
            image, features = item(images, b), item(all_features, b)
            glimpse, sums = item(room, 0), item(room, size)
            for y in range(side):
                if averaged:
                    top, bottom = y * height // side, ((y + 1) * height + side - 1) // side
                    for c in range(planes):
                        for i in range(row):
                            sums[c * row + i] = 0
                        for line in range(top, bottom):
                            for i in range(row):
                                sums[c * row + i] += float32(image[c * pixels + line * row + i])
                    for x in range(side):
                        scale = float32(1) / (white(image) * float32((bottom - top) * (rights[x] - lefts[x])))
                        for c in range(channels):
                            total = float32(0)
                            for i in range(lefts[x], rights[x]):
                                total += sums[at(i, c, step, width)]
                            glimpse[c * cells + y * side + x] = total * scale
                else:
                    start = (2 * y + 1) * height // (2 * side) * width
                    for x in range(side):
                        for c in range(channels):
                            level = float32(image[at(start + lefts[x], c, step, pixels)])
                            glimpse[c * cells + y * side + x] = level / white(image)
            # The glimpse is complete. Its features are the hinges' means, then any pixels.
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


@helper
def _taps(place, length):
    """Two neighbouring pixels and their weights, which are zero beyond the edge."""
    first = int32(clip(place, 0, length - 2))
    return first, clip(1 - abs(place - first), 0, 1), clip(1 - abs(place - first - 1), 0, 1)


@specialised
def object_features(_channels, _step, side):
    """`subject.describe`, from a `Subject`'s (B, H, W, 1) contrasts and its pose."""
    fine, cells = 2 * side, side * side

    def loop(all_contrasts, all_features, poses):
        height, width = all_contrasts.shape[1:3]
        columns, lefts, rights = stack(int32, fine), stack(float32, fine), stack(float32, fine)
        line = np.empty(width, float32)
        for b in range(len(all_contrasts)):
            contrasts, features, pose = item(all_contrasts, b), item(all_features, b), item(poses, b)
            size = math.log(pose[4] / max(height, width)) / 4
            for k, value in enumerate((pose[0] / width, pose[1] / height, size)):
                sine, cosine = math.sin(value * math.pi), math.cos(value * math.pi)
                for i in range(k * OCTAVES, (k + 1) * OCTAVES):
                    features[i], features[POSE_FEATURES // 2 + i] = (sine + 1) / 2, (cosine + 1) / 2
                    sine, cosine = 2 * sine * cosine, cosine * cosine - sine * sine
            reach, faint, greatest = WINDOW_REACH * pose[4], pose[5], float32(1e-6)
            centre_x, centre_y = pose[0] + (width - 1) / 2, pose[1] + (height - 1) / 2
            for x in range(fine):
                columns[x], lefts[x], rights[x] = _taps(centre_x + reach * ((2 * x + 1) / fine - 1), width)
            for i in range(cells):
                features[POSE_FEATURES + i] = 0
            for y in range(fine):
                top, upper, lower = _taps(centre_y + reach * ((2 * y + 1) / fine - 1), height)
                for x in range(width):
                    above, below = contrasts[top * width + x], contrasts[(top + 1) * width + x]
                    line[x] = upper * weight(above, faint) + lower * weight(below, faint)
                for x in range(fine):
                    value = lefts[x] * line[columns[x]] + rights[x] * line[columns[x] + 1]
                    features[POSE_FEATURES + y // 2 * side + x // 2] += value
                    greatest = value if value > greatest else greatest
            for i in range(cells):
                features[POSE_FEATURES + i] /= float32(4) * greatest

    return loop


@inlined
def _layer(weights, inputs, count, lanes):
    """Row `count` of the weights is the bias."""
    outputs = load(weights, count * lanes, lanes)
    for i in range(count):
        outputs = fma(load(weights, i * lanes, lanes), inputs[i], outputs)
    return outputs


@cache
def classifier(count, width, directions):
    """`Reader.codes` from (B * frames, count) features. Layers have a row for each input, then the bias."""

    def loop(features, codes, frames, hidden_layer, output_layer, projections, margin, places):
        before, after, away = stack(float32, width), stack(float32, width), stack(float32, directions)
        logits = stack(float32, GROUP)
        for b in range(len(codes)):
            for i in range(width):
                before[i] = after[i] = 0
            for frame in range(frames):
                hidden = _layer(item(hidden_layer, 0), item(features, b * frames + frame), count, width)
                store(before, 0, fma(hidden, 1 / frames, load(before, 0, width)))
                store(after, 0, fma(clip(hidden, 0, np.inf), 1 / frames, load(after, 0, width)))
            code, best, second = 0, -np.inf, -np.inf
            for group in range(len(output_layer)):
                store(logits, 0, _layer(item(output_layer, group), after, width, GROUP))
                for i in range(GROUP):
                    if logits[i] > best:
                        code, best, second = group * GROUP + i, logits[i], best
                    elif logits[i] > second:
                        second = logits[i]
            # How far the image lies from that value's region, and where it lies within a bin of numbers.
            store(away, 0, _layer(item(projections, code), before, width, directions))
            distance = float32(0)
            for i in range(directions):
                distance += away[i] * away[i]
            if len(places):
                place = code + 0.5 + item(places, code)[width]
                for i in range(width):
                    place += after[i] * item(places, code)[i]
                code = len(places) + int((min(max(place, 0), len(places)) + 1) * (1 << TICK_BITS))
            item(codes, b)[0] = code if best - second >= margin and distance <= 1 else -1

    return compiled(loop, (count, width, directions))

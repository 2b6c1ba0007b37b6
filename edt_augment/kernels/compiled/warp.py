"""Bilinear warps, and the nearest-pixel ones that masks need."""

from dataclasses import dataclass

import numpy as np
from numpy import float32, int32

from edt_augment.kernels.affine import STATE, Border, border_colour
from edt_augment.kernels.compiled.base import BLOCK, Step
from edt_augment.kernels.compiled.colour import flush, plane_of
from edt_augment.kernels.compiled.jit import inlined, specialised
from edt_augment.kernels.compiled.machine import blend, clip, item, load, part, stack, store, white
from edt_augment.kernels.compiled.subject import locate


@dataclass(slots=True)
class Warp(Step):
    """An `Affine`."""

    maps: np.ndarray
    border: Border
    jitter: np.ndarray | None

    def __call__(self, images: np.ndarray, out: np.ndarray) -> None:
        count, follows = len(images), self.border == "background"
        jitter = np.zeros((count, 2), float32) if self.jitter is None else self.jitter
        backwards = np.empty((count, 6))
        if follows:
            _, pose, fill, ends = locate(images)
        else:
            pose, ends = jitter, self.maps
            fill = np.array([border_colour(self.border, images.shape[3])], float32)
        _invert(images, backwards, self.maps, jitter, pose, ends, options=(follows,))
        _warp(images, out, backwards, fill, options=(self.border == "reflect", self.border == "replicate"))

    def fold(self, following: Step) -> Step | None:
        if not isinstance(following, Warp):
            return None
        border = self.border if self.border == "background" else following.border
        return Warp(
            following.maps @ self.maps, border, following.jitter if self.jitter is None else self.jitter
        )


def nearest_origins(backwards: np.ndarray, height: int, width: int, border: str) -> np.ndarray:
    """(H, W) numbers of the pixels that a (2, 3) map from new to old places picks; -1 outside the frame."""
    origins = np.empty((1, height, width, 1), np.intp)
    _nearest(origins, backwards.ravel(), options=(border == "reflect", border == "replicate"))
    return origins[0, ..., 0]


@specialised
def _invert(_channels, _step, follows):
    """`Affine._movement`, as a map from the new pixels' places to the old ones'."""

    def loop(images, backwards, all_maps, jitter, poses, ends):
        height, width = images.shape[1:3]
        middle_x, middle_y = (width - 1) / 2, (height - 1) / 2
        for n in range(len(images)):
            maps, back = item(all_maps, n), item(backwards, n)
            a, b, c, d = float(maps[0]), float(maps[1]), float(maps[STATE]), float(maps[STATE + 1])
            x = maps[6] * width + maps[7] * height + jitter[n, 0]
            y = maps[STATE + 6] * width + maps[STATE + 7] * height + jitter[n, 1]
            shrink = 1.0
            if follows:
                for i in range(4):
                    x, y = x + maps[2 + i] * poses[n, i], y + maps[STATE + 2 + i] * poses[n, i]
                # The object's bounds after the linear part. The centroid lies within them.
                left = right = a * poses[n, 0] + b * poses[n, 1]
                top = bottom = c * poses[n, 0] + d * poses[n, 1]
                at_left = at_right = False
                for row in range(height):
                    if ends[n, row, 0] >= 0:
                        at_left, at_right = (
                            at_left or ends[n, row, 0] == 0,
                            at_right or ends[n, row, 1] == width - 1,
                        )
                        for end in range(2):
                            across, down = ends[n, row, end] - middle_x, row - middle_y
                            left, right = min(left, a * across + b * down), max(right, a * across + b * down)
                            top, bottom = min(top, c * across + d * down), max(bottom, c * across + d * down)
                if not (at_left and at_right) and not (ends[n, 0, 0] >= 0 and ends[n, height - 1, 0] >= 0):
                    wide, high = right - left + abs(a) + abs(b), bottom - top + abs(c) + abs(d)
                    shrink = min(min(width / wide, height / high), 1.0)
                    room_x, room_y = (width - wide * shrink) / 2, (height - high * shrink) / 2
                    x = clip((left + right) / 2 + x, -room_x, room_x) - (left + right) / 2 * shrink
                    y = clip((top + bottom) / 2 + y, -room_y, room_y) - (top + bottom) / 2 * shrink
            scale = 1 / ((a * d - b * c) * shrink)
            back[0], back[1], back[3], back[4] = d * scale, -b * scale, -c * scale, a * scale
            back[2] = middle_x - back[0] * (middle_x + x) - back[1] * (middle_y + y)
            back[5] = middle_y - back[3] * (middle_x + x) - back[4] * (middle_y + y)

    return loop


@inlined
def _inside(place, length, reflects):
    """The place in the image that stands for one that may lie beyond its edge."""
    if reflects:
        period = float32(2 * length)
        place = abs(place + float32(0.5) - period * np.rint((place + float32(0.5)) / period)) - float32(0.5)
    return clip(place, 0, length - 1)


@specialised
def _warp(channels, step, reflects, replicates):
    # Planes are warped one by one, as images of one channel.
    planes, pair = channels if step == 1 else 1, 2 * step
    lanes = 1 << (step - 1).bit_length()
    both, block_size, colours = 2 * lanes, BLOCK * lanes, channels + lanes

    def loop(images, out, backwards, fills):
        height, width, plane = *images.shape[1:3], plane_of(images, step)
        corners, across, down = stack(int32, BLOCK), stack(float32, BLOCK), stack(float32, BLOCK)
        cover, block, fill = stack(float32, BLOCK), stack(float32, block_size), stack(float32, colours)
        row, safe = width * step, (height - 1) * width * step - both
        for n in range(len(images)):
            image, result, back = item(images, n), item(out, n), item(backwards, n)
            for c in range(colours):
                fill[c] = fills[n % len(fills), c] * white(image) if c < channels else 0
            per_x, per_y = float32(back[0]), float32(back[3])
            for start in range(0, width, BLOCK):
                count = min(BLOCK, width - start)
                for y in range(height):
                    first_x = float32(back[0] * start + back[1] * y + back[2])
                    first_y = float32(back[3] * start + back[4] * y + back[5])
                    for i in range(count):
                        free_x, free_y = (
                            first_x + per_x * float32(int32(i)),
                            first_y + per_y * float32(int32(i)),
                        )
                        old_x, old_y = _inside(free_x, width, reflects), _inside(free_y, height, reflects)
                        left, top = int32(clip(old_x, 0, width - 2)), int32(clip(old_y, 0, height - 2))
                        corners[i] = top * row + left * step
                        across[i], down[i] = old_x - float32(left), old_y - float32(top)
                        if not (reflects or replicates):
                            one = float32(1)
                            cover[i] = clip(one - abs(free_x - old_x), 0, 1) * clip(
                                one - abs(free_y - old_y), 0, 1
                            )
                    for c in range(planes):
                        outside = load(fill, c, lanes)
                        for i in range(count):
                            # Each load takes two pixels. Whole vectors are faster, but must not pass the end.
                            at = c * plane + corners[i]
                            if pair == both or corners[i] <= safe:
                                upper, lower = load(image, at, both), load(image, at + row, both)
                            else:
                                upper = part(load(image, at, pair), 0, both)
                                lower = part(load(image, at + row, pair), 0, both)
                            two = blend(upper, lower, down[i])
                            pixel = blend(part(two, 0, lanes), part(two, step, lanes), across[i])
                            store(
                                block,
                                i * step,
                                pixel if reflects or replicates else blend(outside, pixel, cover[i]),
                            )
                        first = c * plane_of(out, step) + y * width + start
                        flush(block, count, white(result) / white(image), result, first, 1, 1, step)

    return loop


@specialised
def _nearest(_channels, _step, reflects, replicates):
    def loop(origins, back):
        height, width, result = *origins.shape[1:3], item(origins, 0)
        for y in range(height):
            for x in range(width):
                free_x, free_y = back[0] * x + back[1] * y + back[2], back[3] * x + back[4] * y + back[5]
                old_x, old_y = (
                    _inside(float32(free_x), width, reflects),
                    _inside(float32(free_y), height, reflects),
                )
                within = reflects or replicates or max(abs(free_x - old_x), abs(free_y - old_y)) <= 0.5
                result[y * width + x] = (
                    int32(np.rint(old_y)) * width + int32(np.rint(old_x)) if within else -1
                )

    return loop

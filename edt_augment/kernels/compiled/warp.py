"""Bilinear warps, and the nearest-pixel ones that masks need."""

from dataclasses import dataclass, replace

import numpy as np
from numpy import float32, int32, uint32

from edt_augment._support.formats import UINT8
from edt_augment.kernels.affine import LATTICE, STATE, TORCH_BORDERS, Border, border_colour
from edt_augment.kernels.base import folded
from edt_augment.kernels.compiled.base import BLOCK, NO_NOISE, Step, at, flush, run_steps
from edt_augment.kernels.compiled.jit import compiled, helper, inlined, specialised
from edt_augment.kernels.compiled.machine import (
    blend,
    clip,
    copy_word,
    fetch,
    fma,
    item,
    load,
    part,
    stack,
    store,
    white,
)
from edt_augment.kernels.compiled.subject import locate
from edt_augment.kernels.tiles import Tiled


@dataclass(slots=True)
class Warp(Step):
    """An `Affine`."""

    maps: np.ndarray
    border: Border
    noise: np.ndarray | None

    def __call__(self, images: np.ndarray, out: np.ndarray) -> None:
        self._resample(images, out, *self._movement(images))

    def in_tiles(self, image: Tiled) -> Tiled:
        whole = image.whole()
        backwards, fill = self._movement(whole)

        def paint(rows: slice, out: np.ndarray) -> None:
            from_row = backwards.copy()
            from_row[:, 2::3] += rows.start * backwards[:, 1::3]
            self._resample(whole, out, from_row, fill)

        return Tiled(image.like, paint)

    def _movement(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(B, 6) maps from the new pixels' places to the old ones', and the colours beyond the edge."""
        count, height, width, channels = images.shape
        backwards, follows = np.empty((count, 6)), self.border == "background"
        if follows:
            _, pose, fill, ends = locate(images)
        else:
            pose = fill = np.array([border_colour(self.border, channels)], float32)
            # It is not read, and has only to be of the right type.
            ends = self.maps
        noise = NO_NOISE if self.noise is None else self.noise
        _invert(backwards, height, width, self.maps, noise, follows, pose, ends)
        return backwards, fill

    def _resample(self, images: np.ndarray, out: np.ndarray, backwards: np.ndarray, fill: np.ndarray) -> None:
        """`out` may have fewer rows than `images`."""
        height, width, channels = images.shape[1:]
        # Only as much of it is touched as one tile needs.
        room = np.empty((height + 4) * (width + 4) * (channels + 1), images.dtype)
        reflects, margin = self.border == "reflect", int(self.border not in TORCH_BORDERS)
        _warp(images, out, backwards, fill, room, reflects, margin, options=(images.dtype == UINT8,))

    def fold(self, following: Step) -> Step | None:
        if not isinstance(following, Warp):
            return None
        border = self.border if self.border == "background" else following.border
        noise = following.noise if self.noise is None else self.noise
        return Warp(following.maps @ self.maps, border, noise)


def moved_alpha(steps: list[Step], images: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """(B, H, W, 1) `alpha` where the steps put `images`, as `Placement.move_alpha` gives it."""
    steps = folded(steps)
    for index, step in enumerate(steps):
        if isinstance(step, Warp):
            seen, moved = images, np.empty_like(alpha)
            if index and step.border == "background":
                run_steps(steps[:index], images, seen := np.empty_like(images))
            edged = step if step.border == "reflect" else replace(step, border="replicate")
            edged._resample(alpha, moved, *step._movement(seen))
            alpha = moved
    return alpha


def nearest_origins(backwards: np.ndarray, height: int, width: int, border: str) -> np.ndarray:
    """(H, W) numbers of the pixels that a (2, 3) map from new to old places picks; -1 outside the frame."""
    origins = np.empty((height, width), np.intp)
    _nearest(origins, backwards.ravel(), border == "reflect", border not in TORCH_BORDERS)
    return origins


@compiled
def _invert(backwards, height, width, all_maps, noise, follows, poses, ends):
    """`Affine._movement`, as a map from the new pixels' places to the old ones'."""
    middle_x, middle_y = (width - 1) / 2, (height - 1) / 2
    for n in range(len(backwards)):
        maps, back = item(all_maps, n), item(backwards, n)
        a, b, c, d = float(maps[0]), float(maps[1]), float(maps[STATE]), float(maps[STATE + 1])
        # The columns are those of `kernels.affine`: the point, the centroid, the lean and the size.
        x = maps[6] * width + maps[7] * height
        y = maps[STATE + 6] * width + maps[STATE + 7] * height
        if len(noise):
            spread = noise[n] * float32(LATTICE)
            x, y = x + noise[n] - np.floor(noise[n]) - 0.5, y + spread - np.floor(spread) - 0.5
        shrink = 1.0
        if follows:
            for i in range(4):
                x, y = x + maps[2 + i] * poses[n, i], y + maps[STATE + 2 + i] * poses[n, i]
            # The object's bounds after the linear part. The centroid lies within them.
            left = right = a * poses[n, 0] + b * poses[n, 1]
            top = bottom = c * poses[n, 0] + d * poses[n, 1]
            first, last = width, -1
            for row in range(height):
                for end in range(2 if ends[n, row, 0] >= 0 else 0):
                    column = int(ends[n, row, end])
                    first, last = min(first, column), max(last, column)
                    new_x = a * (column - middle_x) + b * (row - middle_y)
                    new_y = c * (column - middle_x) + d * (row - middle_y)
                    left, right = min(left, new_x), max(right, new_x)
                    top, bottom = min(top, new_y), max(bottom, new_y)
            if last - first < width - 1 and (ends[n, 0, 0] < 0 or ends[n, height - 1, 0] < 0):
                wide, high = right - left + abs(a) + abs(b), bottom - top + abs(c) + abs(d)
                shrink = min(min(width / wide, height / high), 1.0)
                room_x, room_y = (width - wide * shrink) / 2, (height - high * shrink) / 2
                x = clip((left + right) / 2 + x, -room_x, room_x) - (left + right) / 2 * shrink
                y = clip((top + bottom) / 2 + y, -room_y, room_y) - (top + bottom) / 2 * shrink
        scale = 1 / ((a * d - b * c) * shrink)
        back[0], back[1], back[3], back[4] = d * scale, -b * scale, -c * scale, a * scale
        back[2] = middle_x - back[0] * (middle_x + x) - back[1] * (middle_y + y)
        back[5] = middle_y - back[3] * (middle_x + x) - back[4] * (middle_y + y)


@inlined
def _mirrored(place, length):
    """The place that stands for one that may lie beyond a mirror at the image's edge."""
    place, period = place + float32(0.5), float32(2 * length)
    return abs(place - period * np.rint(place / period)) - float32(0.5)


@compiled
def _nearest(origins, back, reflects, fills):
    height, width = origins.shape
    for y in range(height):
        for x in range(width):
            free_x = float32(back[0] * x + back[1] * y + back[2])
            free_y = float32(back[3] * x + back[4] * y + back[5])
            old_x = clip(_mirrored(free_x, width) if reflects else free_x, 0, width - 1)
            old_y = clip(_mirrored(free_y, height) if reflects else free_y, 0, height - 1)
            outside = fills and max(abs(free_x - old_x), abs(free_y - old_y)) > 0.5
            item(origins, y)[x] = -1 if outside else int32(np.rint(old_y)) * width + int32(np.rint(old_x))


@specialised
def _warp(channels, step, from_bytes):
    """Each tile of the result comes from a copy of the window that it needs, with the border in place."""
    spacing = max(channels, step)
    lanes, in_words = 1 << (spacing - 1).bit_length(), from_bytes and spacing <= 4
    both, size, word_count = 2 * lanes, BLOCK * lanes, 4 * BLOCK

    def loop(images, out, backwards, colours, room, reflects, margin):
        height, width = images.shape[1:3]
        corners, across, down = stack(int32, BLOCK), stack(float32, BLOCK), stack(float32, BLOCK)
        block, words, window = stack(out, size), stack(uint32, word_count), item(room, 0)
        new_height = out.shape[1]
        pixels, scale, columns = new_height * width, white(block) / white(window), -(-width // BLOCK)
        for n in range(len(images)):
            result, back, colour = item(out, n), item(backwards, n), item(colours, n % len(colours))
            for tile in range(columns * -(-new_height // BLOCK)):
                x, y = tile % columns * BLOCK, tile // columns * BLOCK
                count, rows = min(BLOCK, width - x), min(BLOCK, new_height - y)
                from_x, from_y = back[0] * x + back[1] * y + back[2], back[3] * x + back[4] * y + back[5]
                left, wide = _reach(from_x, back[0] * count, back[1] * rows, width, margin, reflects)
                top, high = _reach(from_y, back[3] * count, back[4] * rows, height, margin, reflects)
                _copy(window, item(images, n), colour, left, top, wide, high, width, height, channels, step)
                row = int32(wide * spacing)
                for line in range(rows):
                    for i in range(count):
                        old_x = fma(back[0], int32(i), from_x + back[1] * line)
                        old_y = fma(back[3], int32(i), from_y + back[4] * line)
                        if reflects:
                            old_x, old_y = _mirrored(old_x, width), _mirrored(old_y, height)
                        old_x = clip(old_x - float32(left), 0, wide - 2)
                        old_y = clip(old_y - float32(top), 0, high - 2)
                        corners[i] = int32(int32(old_y) * row) + int32(int32(old_x) * spacing)
                        across[i], down[i] = old_x - np.floor(old_x), old_y - np.floor(old_y)
                    start = (y + line) * width + x
                    if in_words:
                        # Two neighbours fit in eight bytes. Once those are gathered, the rest is vectorised.
                        for i in range(count):
                            copy_word(words, 2 * i, window, fetch(corners, i))
                            copy_word(words, 2 * (BLOCK + i), window, corners[i] + row)
                        for i in range(count):
                            for c in range(spacing):
                                upper = _between_bytes(words, i, c, spacing, across[i])
                                lower = _between_bytes(words, BLOCK + i, c, spacing, across[i])
                                level = blend(upper, lower, down[i]) if c < channels else white(window)
                                store(result, at(start + i, c, step, pixels), level * scale)
                    else:
                        for i in range(count):
                            # Each load takes two neighbours.
                            corner = corners[i]
                            two = blend(load(window, corner, both), load(window, corner + row, both), down[i])
                            pixel = blend(part(two, 0, lanes), part(two, spacing, lanes), across[i])
                            store(block, i * spacing, fma(pixel, scale, 0))
                        flush(block, count, result, start, channels, step, pixels)

    return loop


@helper
def _reach(start, along, down, length, margin, reflects):
    """The first pixel that a tile needs on one axis, and how many. The last is there only to be loaded."""
    middle, half = float32(start + (along + down) / 2), float32((abs(along) + abs(down)) / 2)
    low, high = middle - half, middle + half
    if reflects:
        first, last = np.floor((low + 0.5) / length), np.floor((high + 0.5) / length)
        one, other = _mirrored(low, length), _mirrored(high, length)
        low, high = (one, other) if one < other else (other, one)
        if last > first:
            low = float32(0) if last - first > 1 or last % 2 == 0 else low
            high = float32(length) if last - first > 1 or last % 2 == 1 else high
    low = np.floor(clip(low, -margin, length - 1 + margin))
    return int(low), int(np.ceil(clip(high, low, length - 1 + margin)) - low) + 2


@inlined
def _copy(window, image, colour, left, top, wide, high, width, height, channels, step):
    """Interleave a part of the image, with `colour` where it lies beyond the edge."""
    spacing, planes = step if step > 1 else channels, channels if step == 1 else 1
    before = 1 if left < 0 else 0
    for y in range(high):
        inner = min(wide, width - left) - before if 0 <= top + y < height else 0
        for x in range(wide - inner):
            pixel = y * wide + x + (inner if x >= before else 0)
            for c in range(spacing):
                share = clip(colour[c], 0, 1) if c < channels else float32(1)
                store(window, pixel * spacing + c, share * white(image))
        for i in range(inner * step):
            for c in range(planes):
                level = image[((c * height + top + y) * width + left + before) * step + i]
                window[(y * wide + before) * spacing + i * planes + c] = level


@inlined
def _between_bytes(words, pair, channel, spacing, share):
    left = words[2 * pair + channel // 4] >> (8 * (channel % 4))
    right = words[2 * pair + (channel + spacing) // 4] >> (8 * ((channel + spacing) % 4))
    return blend(int32(left & 255), int32(right & 255), share)

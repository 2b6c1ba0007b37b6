"""The kernels once more, compiled by numba for a CPU. The torch kernels define what each must give.

They work on *arrays*: (B, H, W, C) views of uint8, uint16 or float32 numbers with no gaps between the rows.
Either each channel is a plane, or each pixel's channels lie together, perhaps with an unused one after them.
"""

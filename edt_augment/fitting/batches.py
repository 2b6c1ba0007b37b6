"""Running actions over the many small images of a fit."""

from collections.abc import Callable

import torch
from torch import Tensor


@torch.no_grad()
def in_batches(act: Callable[..., Tensor], images: Tensor, *columns: Tensor, size: int = 128) -> Tensor:
    """`act(images, *columns)`, with only a few of the images held as float32 at a time."""
    batches = zip(images.split(size), *(column.split(size) for column in columns), strict=True)
    return torch.cat([act(batch.float(), *rest) for batch, *rest in batches])


def in_eight_bits(images: Tensor) -> Tensor:
    """Floats rounded as most users' images are, which shows in dark or smooth parts."""
    return (images * 255).round() / 255

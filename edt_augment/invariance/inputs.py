"""What an orbit needs of a model's inputs: images on the assumed scale, and a row of the rest per view."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

from edt_augment._support.errors import EdtError
from edt_augment._support.recording import is_recording
from edt_augment.model.orbit import Orbit
from edt_augment.swapping import Normalisation

# Images or their views, then the other inputs that have a row for each.
Batch = Sequence[Tensor]


def check_images(images: Tensor) -> None:
    if not isinstance(images, Tensor) or not images.is_floating_point():
        got = images.dtype if isinstance(images, Tensor) else type(images).__name__
        raise TypeError(f"Expected a float tensor of images, ready for the model, got {got}.")
    if images.ndim != 4:
        raise EdtError(
            f"Expected a (B, C, H, W) batch of images, got shape {tuple(images.shape)}. "
            "The result of GInvariantHead.swap is a whole model, not a layer."
        )


def to_undo(normalisation: Normalisation, orbit: Orbit, images: Tensor) -> Normalisation:
    """What to undo before `orbit` acts on these images, and to apply again afterwards.

    Undoing what was never done would break the invariance, so that is refused.
    """
    check_images(images)
    if not orbit.recolours(images):
        return Normalisation()
    same_for_all_channels = len(set(normalisation.mean)) == len(set(normalisation.std)) == 1
    matters = not (orbit.permutes and same_for_all_channels)
    if normalisation.assumed and matters and (scale := _other_scale(normalisation, images)):
        raise EdtError(
            f"The images look scaled to {scale}, but the model's timm config says that they are normalised "
            f"with mean={normalisation.mean} and std={normalisation.std}, and a group that changes colour "
            "must know which. Normalise them so, or pass the mean= and std= that your pipeline uses: "
            "mean=0, std=1 for images in [0, 1]."
        )
    return normalisation


def _other_scale(normalisation: Normalisation, images: Tensor) -> list[int] | None:
    """The common range that the images are in, if they plainly have not been through `normalisation`."""
    if is_recording() or images.is_meta or not images.numel():
        return None
    images = images.detach().float()
    low, high = torch.stack(images.aminmax()).tolist()
    # The slack is for the overshoot of bicubic resizing. A constant batch, as for a warm-up, says nothing.
    fits = {
        (0, 1): -0.1 <= low < high <= 1.1,
        (-1, 1): -1 <= low < -0.9 and 0.9 < high <= 1,
        (0, 255): 0 <= low < high and high > 16,
    }
    for (black, white), fit in fits.items():
        if fit and normalisation.bounds != (black, white):
            # A pale image can fall in such a range when normalised, but undoing that gives whole levels.
            levels = 255 * normalisation.undo(images)
            return [black, white] if (levels - levels.round()).abs().max() > 0.01 else None
    return None


class Inputs:
    """The arguments of one call. Tensors with a row for each image are in `batch`; the rest are shared."""

    def __init__(self, orbit: Orbit, images: Tensor, args: tuple, kwargs: dict[str, Any]) -> None:
        self._leaves, self._structure = tree_flatten((args, kwargs))
        self._positions = [
            position
            for position, leaf in enumerate(self._leaves)
            if isinstance(leaf, Tensor) and leaf.ndim and leaf.shape[0] == images.shape[0]
        ]
        self.batch: Batch = [images, *(self._leaves[position] for position in self._positions)]
        for other in self.batch[1:]:
            if other.ndim > 2 and other.shape[-2:] == images.shape[-2:] and orbit.moves_pixels(images):
                raise EdtError(
                    f"A second input of shape {tuple(other.shape)} has the images' size, and would not move "
                    "with them. Join it to the images as more channels, and part them inside the model."
                )

    def call(self, function: Callable[..., Any], batch: Batch) -> Any:
        """`function` on some rows of `batch`, with the shared arguments."""
        leaves = list(self._leaves)
        for position, rows in zip(self._positions, batch[1:], strict=True):
            leaves[position] = rows
        args, kwargs = tree_unflatten(leaves, self._structure)
        return function(batch[0], *args, **kwargs)

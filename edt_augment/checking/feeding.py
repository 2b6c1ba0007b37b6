"""Running a user's model on images, prepared as it was trained."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from edt_augment._support.errors import EdtError
from edt_augment._support.formats import UINT8, from_unit_tensor, to_unit_tensor
from edt_augment._support.progress import Progress
from edt_augment.data import ImageSource
from edt_augment.swapping import Normalisation
from edt_augment.swapping.backbone import evaluating, linear_classifier, unwrapped

Transform = Callable[[Image.Image], Tensor]
_PIXELS_AT_ONCE = 2**18
_LUMA = (0.299, 0.587, 0.114)


@dataclass(frozen=True)
class Preparation:
    """Resizing to `shape`, with no crop, and then normalising. A user's `transform` replaces both."""

    shape: tuple[int, int]
    normalisation: Normalisation
    transform: Transform | None = None

    def __call__(self, image: np.ndarray, channels: int) -> Tensor:
        pixels = to_unit_tensor(image)
        if (len(pixels), channels) == (3, 1):
            pixels = torch.tensordot(pixels.new_tensor([_LUMA]), pixels, 1)
        elif len(pixels) == 1:
            pixels = pixels.expand(channels, -1, -1)
        if self.transform is not None:
            return _transformed(self.transform, pixels)
        return self.normalisation.apply(resized(pixels, self.shape))


def read_for(
    preparation: Preparation,
    source: ImageSource,
    rows: np.ndarray,
    task: str,
    progress: Progress,
    channels: int | None = None,
) -> Iterator[np.ndarray]:
    """The images of `rows`, one by one. A large JPEG is decoded no larger than the model needs."""
    at_least = None if preparation.transform else 2 * max(preparation.shape)
    for done, row in enumerate(rows.tolist(), 1):
        yield source.read(row, channels=channels, at_least=at_least)
        progress(task, done, len(rows))


def resized(pixels: Tensor, shape: tuple[int, int]) -> Tensor:
    if pixels.shape[1:] == shape:
        return pixels
    return functional.interpolate(pixels[None], shape, mode="bilinear", antialias=True)[0]


def _transformed(transform: Transform, pixels: Tensor) -> Tensor:
    if len(pixels) not in (1, 3):
        raise EdtError(f"transform= takes PIL images, which cannot hold {len(pixels)} bands. Give size=.")
    array = from_unit_tensor(pixels, UINT8)
    result = transform(Image.fromarray(array if len(pixels) == 3 else array[..., 0]))
    if not isinstance(result, Tensor):
        raise EdtError(f"transform= must make a tensor of a PIL image, but gave {type(result).__name__}.")
    return result


class UnfitInput(EdtError):
    """The model cannot take images of this size."""


class Runner:
    """A model in eval mode, on its own device and in its own dtype. Each call leaves it as it was.

    Attributes:
        channels: what the model is given: its first convolution's, where grey and RGB can be converted.
    """

    def __init__(self, model: nn.Module, channels: int) -> None:
        if not isinstance(model, nn.Module):
            raise TypeError(f"The model must be a torch.nn.Module, not {type(model).__name__}.")
        self.model = unwrapped(model)
        first = next((each.in_channels for each in model.modules() if isinstance(each, nn.Conv2d)), channels)
        self.channels = first if {first, channels} == {1, 3} else channels
        self._like = next((each for each in model.parameters() if each.is_floating_point()), torch.empty(0))

    def logits(self, images: Iterable[np.ndarray], preparation: Preparation) -> np.ndarray:
        """(N, outputs), whether the model gives logits, probabilities or one number for two classes."""
        scores = self._run(images, preparation, lambda batch: _scores(self.model(batch), len(batch)))
        if not scores.isfinite().all():
            raise EdtError("The model gives NaN or infinity. Check its checkpoint.")
        in_unit_range = bool(((scores >= 0) & (scores <= 1)).all())
        if scores.shape[1] == 1:
            scores = functional.pad(scores.logit(1e-7) if in_unit_range else scores, (1, 0))
        elif in_unit_range and (scores.sum(1) - 1).abs().max() < 0.02:
            scores = scores.clamp(min=1e-30).log()
        return scores.numpy()

    def features(self, images: Iterable[np.ndarray], preparation: Preparation) -> np.ndarray:
        """(N, F) what the model's classifier is given; failing that, its outputs."""
        classifier = linear_classifier(self.model)

        def of_batch(batch: Tensor) -> Tensor:
            if hasattr(self.model, "forward_head"):
                timm_model: Any = self.model
                return timm_model.forward_head(timm_model.forward_features(batch), pre_logits=True)
            if classifier is None:
                return _scores(self.model(batch), len(batch))
            given: list[Tensor] = []
            with classifier.register_forward_pre_hook(lambda _, inputs: given.append(inputs[0])):
                scores = _scores(self.model(batch), len(batch))
            return given[-1].flatten(1) if given and len(given[-1]) == len(batch) else scores

        return self._run(images, preparation, of_batch).numpy()

    def _run(
        self, images: Iterable[np.ndarray], preparation: Preparation, function: Callable[[Tensor], Tensor]
    ) -> Tensor:
        results, prepared = [], (preparation(image, self.channels) for image in images)
        with evaluating(self.model), torch.random.fork_rng(devices=[]):
            for first in prepared:
                batch = [first, *islice(prepared, min(_PIXELS_AT_ONCE // first[0].numel(), 255))]
                try:
                    results.append(function(torch.stack(batch).to(self._like)).float().cpu())
                except (AssertionError, RuntimeError, ValueError) as error:
                    if isinstance(error, EdtError | torch.OutOfMemoryError):
                        raise
                    cause = str(error).strip().partition("\n")[0]
                    raise UnfitInput(
                        f"The model cannot take images of shape {tuple(first.shape)} ({cause}). "
                        "Give the size that it was trained at with --size (size= in Python)."
                    ) from error
        return torch.cat(results)


def _scores(output: Any, count: int) -> Tensor:
    if isinstance(output, Mapping):
        output = output.get("logits")
    elif isinstance(output, tuple | list) and output:
        output = output[0]
    if not isinstance(output, Tensor) or output.shape[:1] != (count,) or output.shape[2:].numel() != 1:
        found = f"shape {tuple(output.shape)}" if isinstance(output, Tensor) else type(output).__name__
        raise EdtError(f"The model must give (images, classes) scores, or a dict with 'logits'; not {found}.")
    return output.reshape(count, -1)

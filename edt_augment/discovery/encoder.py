"""Images as rows of features, from a pretrained model or from built-in statistics."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from edt_augment._support.errors import EdtError
from edt_augment._support.progress import Progress, silent
from edt_augment._support.seeding import seeded_training
from edt_augment._support.timm_models import create_timm_model, is_saved_model
from edt_augment.data.images import ImageSource
from edt_augment.data.sample import load_small
from edt_augment.discovery import statistics

EncoderName = str | os.PathLike[str] | None
Rows = Sequence[int] | np.ndarray

_PRETRAINED_SIDE = 128
_PIXELS_AT_ONCE = 2**19


class Encoder:
    """Describes each image by a row of numbers, which no other image affects.

    Args:
        name: a pretrained timm model, or a folder that `timm.models.save_for_hf` wrote. By default, built-in
            statistics. Weights are read as tensors only, so that no code in a file is run.
        device: where a pretrained model runs.
    """

    def __init__(self, name: EncoderName = None, device: str | torch.device = "cpu") -> None:
        self.name = None if name is None else os.fspath(name)
        self.device = torch.device(device)
        self._model: Any = None
        self._shape = (statistics.SIDE, statistics.SIDE)
        if self.name is not None:
            with seeded_training(0, self.device):
                self._model = _pretrained(self.name).eval().to(self.device)
            self._shape = _input_shape(self._model)

    @property
    def description(self) -> str:
        """What was used, to follow "by" in a sentence."""
        if self.name is None:
            return "built-in statistics of colour, contrast and detail, since no pretrained encoder was named"
        return f"the pretrained encoder {Path(self.name).name!r}"

    def looks(self, source: ImageSource, rows: Rows, progress: Progress = silent) -> np.ndarray:
        """(N, F) float32 features that tell domains apart: how an image looks, more than what it shows."""
        return self._encode(self._look, source, rows, progress)

    def contents(self, source: ImageSource, rows: Rows, progress: Progress = silent) -> np.ndarray:
        """(N, F) float32 features that tell classes apart: a pretrained model's last, or edges and colour."""
        return self._encode(self._content, source, rows, progress)

    def _look(self, images: Tensor) -> Tensor:
        if self._model is None:
            return statistics.look_statistics(images)
        if not hasattr(self._model, "forward_intermediates"):
            raise EdtError(f"The encoder {self.name!r} does not give its early layers. Name another.")
        maps = self._model.forward_intermediates(
            self._normalised(images), indices=[0, 1], stop_early=True, intermediates_only=True
        )
        parts = []
        for early in maps:
            deviation, mean = torch.std_mean(early, (2, 3))
            # In units of the layer's own activity, which differs between models.
            parts.append(torch.cat([mean, deviation], 1) / deviation.mean(1, keepdim=True).clamp(min=1e-6))
        features = torch.cat(parts, 1)
        # Distances then match those of the built-in statistics, whatever the model's width.
        return features * (statistics.LOOK_FEATURES / features.shape[1]) ** 0.5

    def _content(self, images: Tensor) -> Tensor:
        if self._model is None:
            return torch.cat([statistics.shape_statistics(images), statistics.look_statistics(images)], 1)
        return self._model(self._normalised(images))

    def _normalised(self, images: Tensor) -> Tensor:
        config = self._model.pretrained_cfg
        mean, std = (images.new_tensor(config[key])[:, None, None] for key in ("mean", "std"))
        return ((_with_channels(images, config["input_size"][0]) - mean) / std).to(self.device)

    def _encode(
        self, describe: Callable[[Tensor], Tensor], source: ImageSource, rows: Rows, progress: Progress
    ) -> np.ndarray:
        step = max(_PIXELS_AT_ONCE // (self._shape[0] * self._shape[1]), 1)
        features = np.empty((0, 0), np.float32)
        with seeded_training(0, self.device), torch.no_grad():
            for start in range(0, len(rows), step):
                images, _ = load_small(source, rows[start : start + step], shape=self._shape)
                batch = describe(_with_channels(images.float(), 3)).cpu().numpy()
                if not start:
                    features = np.empty((len(rows), batch.shape[1]), np.float32)
                features[start : start + step] = batch
                progress("Describing images", start + len(batch), len(rows))
        return features


def _with_channels(images: Tensor, count: int) -> Tensor:
    """Grey is repeated, and many bands are averaged in groups."""
    if images.shape[1] == count:
        return images
    return functional.adaptive_avg_pool3d(images, (count, None, None))


def _pretrained(name: str) -> Any:
    import timm

    if not is_saved_model(name) and not timm.is_model(name):
        raise EdtError(
            f"The encoder {name!r} is neither a timm model nor a folder with a config.json. "
            "Give a name such as resnet18.a1_in1k, or a folder that timm's save_for_hf wrote."
        )
    fix = "Give the encoder as a folder with its config.json and weights, or leave it out."
    return create_timm_model(name, fix, pretrained=True, num_classes=0)


def _input_shape(model: Any) -> tuple[int, int]:
    """A small size if the model takes one, since time grows with the area."""
    config = model.pretrained_cfg
    if not config.get("fixed_input_size"):
        return _PRETRAINED_SIDE, _PRETRAINED_SIDE
    from timm.models import VisionTransformer

    if isinstance(model, VisionTransformer) and hasattr(model.patch_embed, "patch_size"):
        height, width = (_PRETRAINED_SIDE // patch * patch for patch in model.patch_embed.patch_size)
        model.set_input_size(img_size=(height, width))
        return height, width
    return config["input_size"][1], config["input_size"][2]

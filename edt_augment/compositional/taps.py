"""Reading features from inside a model while it runs."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from edt_augment._support.errors import EdtError, unknown
from edt_augment.swapping.backbone import class_count, linear_classifier, unswapped

Rows = dict[str, list[Tensor]]


class _Recording(threading.local):
    """The taps that are recording in this thread, and their rows. A server runs one model in many."""

    def __init__(self) -> None:
        self.taps: Taps | None = None
        self.rows: Rows = {}


_recording = _Recording()


class Taps:
    """Hooks that record each stage's channel means and maxima, and the classifier's input.

    Attributes:
        width: the number of features. Where the classifier is no `Linear`, the logits stand for its input.
    """

    def __init__(self, model: nn.Module, stages: Mapping[str, int]) -> None:
        model = unswapped(model)
        self.stages = dict(stages)
        self._channels_last = getattr(model, "output_fmt", "") == "NHWC"
        modules = dict(model.named_modules())
        for name in stages:
            if (stage := modules.get(name)) is None:
                raise unknown("stage", name, modules)
            # With gradient checkpointing, timm runs the blocks of a Sequential without calling it.
            while type(stage) is nn.Sequential and len(stage):
                stage = stage[-1]
            stage.register_forward_hook(partial(self._after_stage, name))
        self.names = list(stages)
        if (classifier := linear_classifier(model)) is not None:
            classifier.register_forward_pre_hook(self._before_classifier)
            self.names.append("classifier")
        self.uses_logits = classifier is None
        last = class_count(model) if classifier is None else classifier.in_features
        self.width = 2 * sum(stages.values()) + (last or 0)

    @contextmanager
    def recording(self, rows: Rows) -> Iterator[None]:
        """Add what each hook sees to `rows`."""
        outer, outer_rows = _recording.taps, _recording.rows
        _recording.taps, _recording.rows = self, rows
        try:
            yield
        finally:
            _recording.taps, _recording.rows = outer, outer_rows

    def features(self, rows: Mapping[str, list[Tensor]], logits: Tensor) -> Tensor:
        """(B, width) from what was recorded on the way to `logits`."""
        for name in self.names:
            if sum(part.shape[0] for part in rows.get(name, ())) != logits.shape[0]:
                raise EdtError(
                    f"The head reads the model's {name!r}, which did not run once for each image. Give "
                    "forward_head what forward_features returned, change the classifier only by "
                    "reset_classifier, or name other modules in swap's stages=."
                )
        parts = [torch.cat(rows[name]).float() for name in self.names]
        return torch.cat(parts + [logits.detach().float()] * self.uses_logits, 1)

    def after_orbit(self, pool: nn.Module, inputs: tuple[Any, int], pooled: Tensor) -> None:
        """A hook for `GInvariantHead`'s pooling. It averages the views, so the features are invariant."""
        if _recording.taps is not self:
            return
        done, shapes = len(_recording.rows.setdefault("orbits", [])), inputs[1]
        _recording.rows["orbits"].append(pooled)
        for name in self.names:
            if views := _recording.rows.get(name, [])[done:]:
                _recording.rows[name][done:] = [
                    torch.cat(views).unflatten(0, (shapes, pooled.shape[0], -1)).mean((0, 2))
                ]

    def _after_stage(self, name: str, module: nn.Module, inputs: Any, output: Any) -> None:
        if _recording.taps is not self:
            return
        maps, channels = (output if isinstance(output, Tensor) else output[0]).detach(), self.stages[name]
        axes = (-1, 1) if self._channels_last or maps.ndim == 3 else (1, -1)
        matching = [axis for axis in axes if maps.ndim > 2 and maps.shape[axis] == channels]
        if not matching:
            raise EdtError(
                f"Stage {name!r} gives a tensor of shape {tuple(maps.shape)}, not a map of {channels} "
                "channels. Correct it in swap's stages=."
            )
        maps = maps.movedim(matching[0], 1).flatten(2)
        _recording.rows.setdefault(name, []).append(torch.cat([maps.mean(2), maps.amax(2)], 1))

    def _before_classifier(self, module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if _recording.taps is self:
            # Some models classify each place, and pool afterwards.
            places = inputs[0].detach().unsqueeze(1).flatten(1, -2)
            _recording.rows.setdefault("classifier", []).append(places.mean(1))

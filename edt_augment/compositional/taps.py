"""Reading features from inside a model while it runs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from edt_augment._support.errors import EdtError, unknown
from edt_augment.swapping.backbone import class_count, linear_classifier, unswapped


def middle_stages(model: Any) -> dict[str, int]:
    """The two stages before a timm model's last, with their channels. A plain transformer has no stages.

    Training bends the last stage towards the shortcut, while these keep class and domain apart. A model
    from outside timm may name its own in `middle_stages`.
    """
    model = unswapped(model)
    if hasattr(model, "middle_stages"):
        return dict(model.middle_stages)
    by_scale = {stage["reduction"]: stage for stage in getattr(model, "feature_info", [])}
    return {stage["module"]: stage["num_chs"] for stage in list(by_scale.values())[-3:-1] if stage["module"]}


class Taps:
    """Hooks that record each stage's channel means and maxima, and the classifier's input.

    Attributes:
        width: the number of features. Where the classifier is no `Linear`, the logits stand for its input.
        rows: while recording, what each hook has seen.
    """

    def __init__(self, model: nn.Module, stages: Mapping[str, int]) -> None:
        model = unswapped(model)
        self.stages = dict(stages)
        self.rows: dict[str, list[Tensor]] | None = None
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
    def recording(self, rows: dict[str, list[Tensor]]) -> Iterator[None]:
        self.rows = rows
        try:
            yield
        finally:
            self.rows = None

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
        if self.rows is None:
            return
        done, shapes = len(self.rows.setdefault("orbits", [])), inputs[1]
        self.rows["orbits"].append(pooled)
        for name in self.names:
            if views := self.rows.get(name, [])[done:]:
                self.rows[name][done:] = [
                    torch.cat(views).unflatten(0, (shapes, pooled.shape[0], -1)).mean((0, 2))
                ]

    def _after_stage(self, name: str, module: nn.Module, inputs: Any, output: Any) -> None:
        if self.rows is None:
            return
        maps, channels = (output if isinstance(output, Tensor) else output[0]).detach(), self.stages[name]
        axes = (-1, 1) if self._channels_last or maps.ndim == 3 else (1, -1)
        axis = next((axis for axis in axes if maps.ndim > 2 and maps.shape[axis] == channels), None)
        if axis is None:
            raise EdtError(
                f"Stage {name!r} gives a tensor of shape {tuple(maps.shape)}, not a map of {channels} "
                "channels. Correct it in swap's stages=."
            )
        maps = maps.movedim(axis, 1).flatten(2)
        self.rows.setdefault(name, []).append(torch.cat([maps.mean(2), maps.amax(2)], 1))

    def _before_classifier(self, module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if self.rows is not None:
            # Some models classify each place, and pool afterwards.
            places = inputs[0].detach().unsqueeze(1).flatten(1, -2)
            self.rows.setdefault("classifier", []).append(places.mean(1))

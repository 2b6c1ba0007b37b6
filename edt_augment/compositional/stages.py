"""Choosing the stages of a model that the head reads.

Training bends the last stage towards the shortcut, while the two before it keep class and domain apart.
"""

from collections import defaultdict
from collections.abc import Collection
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from edt_augment.swapping.backbone import evaluating, unswapped

Shapes = dict[str, torch.Size]


def middle_stages(model: Any) -> dict[str, int]:
    """The two stages before the last, with their channels. A plain transformer has no stages.

    A model may name its own in `middle_stages`. Otherwise it is run once, on a blank image.
    """
    model = unswapped(model)
    if hasattr(model, "middle_stages"):
        return dict(model.middle_stages)
    modules = dict(model.named_modules())
    if not hasattr(model, "feature_info"):
        shapes = _output_shapes(model, modules) or {}
        return {name: shapes[name][1] for name in _last_at_each_scale(shapes)[-3:-1]}
    by_scale = list({stage["reduction"]: stage for stage in model.feature_info}.values())
    listed = {stage["module"]: stage["num_chs"] for stage in by_scale[-3:-1] if stage["module"] in modules}
    if not listed or (found := _output_shapes(model, listed)) is None:
        return listed
    # A few of timm's families list modules that are never called, or whose output is another.
    return {name: channels for name, channels in listed.items() if channels in found.get(name, ())[1:]}


def _last_at_each_scale(shapes: Shapes) -> list[str]:
    """For each size of map, from the largest, the outermost module that gives it; of several, the last."""
    by_side = defaultdict(list)
    for name, shape in shapes.items():
        if len(shape) == 4 and shape[0] == 1 and shape[2] == shape[3] > 1:
            by_side[shape[2]].append(name)
    return [min(reversed(by_side[side]), key=lambda name: name.count(".")) for side in sorted(by_side)[::-1]]


def _output_shapes(model: nn.Module, names: Collection[str]) -> Shapes | None:
    """The output of each named module that runs just once. None if the model cannot take a usual image."""
    first = next((module for module in model.modules() if isinstance(module, nn.Conv2d)), None)
    if first is None:
        return None
    size = getattr(model, "pretrained_cfg", {}).get("input_size", (224, 224))[-2:]
    outputs: dict[str, list[Any]] = defaultdict(list)

    def note(name: str, output: Any) -> None:
        output = output[0] if isinstance(output, tuple | list) and output else output
        outputs[name].append(output.shape if isinstance(output, Tensor) else torch.Size())

    with evaluating(model), torch.random.fork_rng(devices=[]), ExitStack() as hooks:
        for name in names:
            module = model.get_submodule(name)
            hooks.enter_context(module.register_forward_hook(lambda *call, name=name: note(name, call[2])))
        try:
            model(first.weight.new_zeros(1, first.in_channels, *size))
        except (AssertionError, RuntimeError, TypeError, ValueError):
            return None
    return {name: shapes[0] for name, shapes in outputs.items() if len(shapes) == 1}

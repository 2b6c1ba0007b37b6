"""What the head needs to know about a timm model, found without running it."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from edt_augment.errors import EdtError


def feature_width(backbone: Any) -> int | None:
    """The width of the pre-logits, or None if the model does not say."""
    if not hasattr(backbone, "forward_head"):
        return None
    if (classifier := linear_classifier(backbone)) is not None:
        return classifier.in_features
    width = getattr(backbone, "head_hidden_size", backbone.num_features)
    # head_hidden_size does not count a pool that concatenates the mean and the maximum.
    return 2 * width if _pool_type(backbone) == "catavgmax" and width == backbone.num_features else width


def class_count(backbone: nn.Module) -> int | None:
    classifier = linear_classifier(backbone)
    return getattr(backbone, "num_classes", None if classifier is None else classifier.out_features)


def linear_classifier(backbone: Any) -> nn.Linear | None:
    """The layer that makes the logits, if it is one `Linear`. Outside timm, that is the last `Linear`."""
    if hasattr(backbone, "get_classifier"):
        candidates = [backbone.get_classifier()]
    else:
        candidates = list(backbone.modules())
    return next((layer for layer in reversed(candidates) if isinstance(layer, nn.Linear)), None)


def reset_classifier(backbone: Any, num_classes: int) -> None:
    """Give the model a new classifier, keeping its pooling, device, dtype and mode."""
    like = next(backbone.parameters())
    before = set(backbone.modules())
    if hasattr(backbone, "reset_classifier"):
        # Some families go back to average pooling unless they are told otherwise.
        forgets = inspect.signature(backbone.reset_classifier).parameters.get("global_pool")
        keep = forgets is not None and forgets.default == "avg" and _pool_type(backbone)
        backbone.reset_classifier(num_classes, **({"global_pool": keep} if keep else {}))
    else:
        old = linear_classifier(backbone)
        if old is None:
            raise EdtError(f"{type(backbone).__name__} has neither reset_classifier nor a Linear to replace.")
        name = next(name for name, module in backbone.named_modules() if module is old)
        backbone.set_submodule(
            name, nn.Linear(old.in_features, num_classes) if num_classes else nn.Identity()
        )
    for module in set(backbone.modules()) - before:
        module.to(like.device, like.dtype).train(backbone.training)


def takes_portrait(backbone: nn.Module) -> bool:
    """Whether the model was built for a fixed size that is taller than wide."""
    sizes = (getattr(module, "img_size", None) for module in backbone.modules())
    return next((size[0] > size[1] for size in sizes if isinstance(size, tuple | list)), False)


def _pool_type(backbone: nn.Module) -> str | None:
    for owner in (backbone, getattr(backbone, "head", None)):
        if pool_type := getattr(getattr(owner, "global_pool", None), "pool_type", None):
            return pool_type
    return None


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Eval mode without gradients; afterwards each module is back in its own mode."""
    modes = {module: module.training for module in model.modules()}
    try:
        model.eval()
        with torch.no_grad():
            yield
    finally:
        for module, mode in modes.items():
            module.training = mode


def is_traced() -> bool:
    """Whether a graph is being recorded, which a branch on the batch size would tie to that size."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()

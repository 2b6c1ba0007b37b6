"""Inspecting a user's model without running it, and replacing its classifier."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from edt_augment._support.errors import EdtError


def unswapped(model: Any) -> Any:
    """The user's own model, whether or not it has been given one of our heads."""
    return getattr(model, "unswapped", model)


def feature_width(backbone: Any) -> int | None:
    """The width of the pre-logits, or None if the model has no `forward_head` to give them."""
    backbone = unswapped(backbone)
    if not hasattr(backbone, "forward_head"):
        return None
    if (classifier := linear_classifier(backbone)) is not None:
        return classifier.in_features
    width = getattr(backbone, "head_hidden_size", backbone.num_features)
    # head_hidden_size does not count a pool that concatenates the mean and the maximum.
    return 2 * width if _pool_type(backbone) == "catavgmax" and width == backbone.num_features else width


def class_count(backbone: Any) -> int | None:
    """The width of the last `Linear`. `num_classes` is out of date once a classifier is assigned by hand."""
    backbone = unswapped(backbone)
    classifier = _timm_classifier(backbone) if hasattr(backbone, "get_classifier") else backbone
    last = _last_linear(classifier) if isinstance(classifier, nn.Module) else None
    return getattr(backbone, "num_classes", None) if last is None else last.out_features


class NoClassifier(nn.Identity):
    """Marks where the last `Linear` of a model from outside timm stood, so that it can be put back."""

    out_features = 0

    def __init__(self, in_features: int) -> None:
        super().__init__()
        self.in_features = in_features


def linear_classifier(backbone: Any) -> nn.Linear | NoClassifier | None:
    """The layer that makes the logits, if it is one `Linear`. Outside timm, that is the last `Linear`."""
    backbone = unswapped(backbone)
    if not hasattr(backbone, "get_classifier"):
        return _last_linear(backbone)
    return classifier if isinstance(classifier := _timm_classifier(backbone), nn.Linear) else None


def _timm_classifier(backbone: Any) -> Any:
    try:
        return backbone.get_classifier()
    except AttributeError:
        # With num_classes=0, some timm models look for the classifier inside an Identity.
        return None


def _last_linear(module: nn.Module) -> nn.Linear | NoClassifier | None:
    layers = reversed(list(module.modules()))
    return next((layer for layer in layers if isinstance(layer, nn.Linear | NoClassifier)), None)


def reset_classifier(backbone: Any, num_classes: int, global_pool: str | None = None) -> None:
    """Give the model a new classifier, keeping its device, dtype, mode and, by default, pooling."""
    if num_classes < 0:
        raise EdtError(f"num_classes must be positive, or 0 for features, got {num_classes}.")
    like, before = next(backbone.parameters(), torch.empty(0)), set(backbone.modules())
    if hasattr(backbone, "reset_classifier"):
        option = inspect.signature(backbone.reset_classifier).parameters.get("global_pool")
        # Some timm models go back to average pooling unless they are told otherwise.
        if global_pool is None and option is not None and option.default == "avg":
            global_pool = _pool_type(backbone)
        pooling = {} if global_pool is None else {"global_pool": global_pool}
        backbone.reset_classifier(num_classes, **pooling)
    elif global_pool is None:
        _replace_last_linear(backbone, num_classes)
    else:
        raise EdtError("Only a timm model takes global_pool. Change the pooling in model.backbone yourself.")
    for module in set(backbone.modules()) - before:
        module.to(like.device, like.dtype).train(backbone.training)


def _replace_last_linear(backbone: Any, num_classes: int) -> None:
    old = linear_classifier(backbone)
    if old is None:
        raise EdtError(
            f"{type(backbone).__name__} has neither reset_classifier nor a Linear to replace. "
            "Build it with the number of classes that you need, or end it in a Linear."
        )
    name = next(name for name, module in backbone.named_modules() if module is old)
    new = nn.Linear(old.in_features, num_classes) if num_classes else NoClassifier(old.in_features)
    backbone.set_submodule(name, new)
    if hasattr(backbone, "num_classes"):
        backbone.num_classes = num_classes


def unwrapped(model: nn.Module) -> nn.Module:
    """The model inside torch's and timm's wrappers: DDP, `torch.compile`, an EMA."""
    if type(model).__module__.startswith(("torch.", "timm.utils.")):
        for name, child in model.named_children():
            if name in ("module", "_orig_mod"):
                return unwrapped(child)
    return model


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
        # Some modules act on a change of mode, as those do that merge weights or cache a bias.
        model.train(modes[model])
        for module, mode in modes.items():
            module.training = mode

"""A user's model and one of our heads, behind timm's interface."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, Self

import torch
from torch import nn

from edt_augment._support.errors import EdtError
from edt_augment.swapping.backbone import reset_classifier, unswapped
from edt_augment.swapping.hub import ARCHITECTURE, KINDS, register

PREFIX = "backbone."
# Methods that would bypass the head, such as forward_intermediates, are left out on purpose.
_DELEGATED = frozenset(
    {
        "_traits",
        "embed_dim",
        "feature_info",
        "get_classifier",
        "head_hidden_size",
        "in_chans",
        "normalisation",
        "num_classes",
        "num_features",
        "set_grad_checkpointing",
        "set_input_size",
    }
)


def check_swappable(model: nn.Module) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"swap needs a model, as from timm.create_model, got {type(model).__name__}.")
    if hasattr(model, "feature_info") and not hasattr(model, "forward_head"):
        raise EdtError("A features_only model returns maps, which a head cannot take. Use num_classes=0.")


class SwappedModel(nn.Module):
    """`backbone`, which keeps its own classifier and may itself be swapped, and `head`.

    A subclass gives `forward`, `forward_features` and `forward_head`, and keeps its weights in the head.
    """

    def __init_subclass__(cls) -> None:
        KINDS[cls.__name__] = cls

    def __init__(self, backbone: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.backbone: Any = backbone
        self.attach(head)
        self.training = backbone.training
        self._adopt_config()

    def attach(self, head: nn.Module) -> None:
        """Make this the head, with the backbone's device, dtype and mode."""
        like = next(self.backbone.parameters(), torch.empty(0))
        self.head: Any = head.to(like.device, like.dtype).train(self.backbone.training)

    def _adopt_config(self) -> None:
        """Take the backbone's timm config, with the names that its layers have here."""
        if (config := getattr(self.backbone, "pretrained_cfg", None)) is None:
            return
        self.pretrained_cfg = self.default_cfg = config = dict(config)
        for key in ("classifier", "first_conv"):
            if names := config.get(key):
                config[key] = PREFIX + names if isinstance(names, str) else tuple(PREFIX + n for n in names)
        if "architecture" in config:
            config["architecture"] = ARCHITECTURE + config["architecture"].removeprefix(ARCHITECTURE)
            register()

    def settings(self) -> dict[str, Any]:
        """What `rebuild` needs, as JSON data. Weights are not among it."""
        raise NotImplementedError

    @classmethod
    def rebuild(cls, backbone: nn.Module, *args: Any, **settings: Any) -> Self:
        """A model that takes the `state_dict` of the one whose `settings` these are."""
        raise NotImplementedError

    def _heads(self) -> list[tuple[str, dict[str, Any]]]:
        inner = self.backbone._heads() if isinstance(self.backbone, SwappedModel) else []
        return [*inner, (type(self).__name__, self.settings())]

    @property
    def _model_args(self) -> dict[str, Any]:
        """What timm saves beside the weights, and later hands to our builder."""
        from timm.models import get_model_args

        plain: Any = self.unswapped
        swapped = {"architecture": plain.pretrained_cfg["architecture"], "heads": self._heads()}
        return get_model_args(plain) | {"swapped": swapped}

    @_model_args.setter
    def _model_args(self, _: dict[str, Any]) -> None:
        """timm records its arguments on each model that it creates. The backbone already holds them."""

    @property
    def unswapped(self) -> nn.Module:
        """The user's own model, under every head."""
        return unswapped(self.backbone)

    def around(self, backbone: nn.Module) -> Self:
        """A copy of this model's head around another backbone, whose features are as wide."""
        copy = deepcopy(self, {id(self.backbone): backbone})
        copy._adopt_config()
        return copy

    def reset_classifier(self, num_classes: int, global_pool: str | None = None) -> None:
        reset_classifier(self.backbone, num_classes, global_pool)

    def no_weight_decay(self) -> set[str]:
        return {PREFIX + name for name in getattr(self.backbone, "no_weight_decay", set)()}

    def group_matcher(self, coarse: bool = False) -> Callable[[str], int]:
        """Maps a parameter's or module's name to the backbone's layer number; the head is in the last."""
        from timm.models import group_modules, group_parameters
        from timm.optim import auto_group_layers

        if hasattr(self.backbone, "group_matcher"):
            matcher = self.backbone.group_matcher(coarse=coarse)
            layers = group_modules(self.backbone, matcher, reverse=True)
            layers |= group_parameters(self.backbone, matcher, reverse=True)
        else:
            layers = auto_group_layers(self.backbone)
        prefixed = {PREFIX + name: layer for name, layer in layers.items()}
        last = max(layers.values())
        return lambda name: prefixed.get(name, last)

    def _path_to(self, name: str) -> str:
        """Where an attribute of the user's own model now is."""
        inner = self.backbone._path_to(name) if isinstance(self.backbone, SwappedModel) else name
        return PREFIX + inner

    def __getattr__(self, name: str) -> Any:
        if name in _DELEGATED:
            return getattr(self.backbone, name)
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_") or not hasattr(unswapped(self._modules.get("backbone")), name):
                raise
            raise AttributeError(
                f"After swap, {name} is model.{self._path_to(name)}, which bypasses the head."
            ) from None

    def __setattr__(self, name: str, value: Any) -> None:
        head = self.__dict__.get("_modules", {}).get("head")
        foreign = head is not None and isinstance(value, nn.Module) and type(value) is not type(head)
        # `model.fc = Linear(...)` would never be used, and `model.head = ...` would undo the swap.
        if foreign and name != "backbone" and (name == "head" or name in self.unswapped._modules):
            raise EdtError(
                f"After swap, use model.reset_classifier(n), or assign to model.{self._path_to(name)}."
            )
        super().__setattr__(name, value)

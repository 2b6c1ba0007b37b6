"""Swapped models in timm's `save_for_hf` and `create_model`.

A swapped model names an architecture of ours, and lists its heads among its arguments. So timm builds it
again whole, or fails: it never gives the bare backbone, which predicts differently.
"""

from functools import cache
from typing import Any

from torch import nn

from edt_augment._support.errors import EdtError

# timm finds a builder by what comes before the dot.
ARCHITECTURE = "edt_augment."
# The subclasses of SwappedModel, by name.
KINDS: dict[str, Any] = {}


@cache
def register() -> None:
    from timm.models import register_model

    register_model(edt_augment)


def edt_augment(
    pretrained: bool,
    pretrained_cfg: dict[str, Any],
    swapped: dict[str, Any] | None = None,
    num_classes: int | None = None,
    cache_dir: str | None = None,
    **options: Any,
) -> nn.Module:
    """timm's builder for a saved swapped model. `swapped` names the backbone and the heads, inmost first."""
    import timm

    if swapped is None:
        raise EdtError(
            "A swapped model can only be created from what save_for_hf wrote, with a timm that saves "
            "model_args. Create the plain model, repeat the swap, and load the weights with load_checkpoint."
        )
    config = pretrained_cfg | {"architecture": swapped["architecture"]}
    for key in ("classifier", "first_conv"):
        config[key] = getattr(timm.get_pretrained_cfg(config["architecture"]), key, None)
    model: Any = timm.create_model(config["architecture"], pretrained_cfg=config, **options)
    config = model.pretrained_cfg
    for kind, settings in swapped["heads"]:
        if kind not in KINDS:
            raise EdtError(f"Unknown head {kind!r}. Import edt_augment.timm first, or upgrade edt-augment.")
        model = KINDS[kind].rebuild(model, **settings)
    # The preprocessing is the one that was saved, whatever a head says of it.
    model.pretrained_cfg.update(mean=tuple(config["mean"]), std=tuple(config["std"]))
    if pretrained:
        # Told of no layer that it may adapt, timm loads strictly.
        timm.models.load_pretrained(
            model, config | {"classifier": None, "first_conv": None}, cache_dir=cache_dir
        )
    if num_classes not in (None, model.num_classes):
        model.reset_classifier(num_classes)
    return model

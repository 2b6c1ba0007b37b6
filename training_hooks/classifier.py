"""The small default classifier, and any timm model behind the same interface."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from edt_augment import EdtError
from edt_augment.toolkit import create_timm_model, middle_stages, unknown

SMALL = "small"
SMALLEST_SIDE = 8
# Along each side of a vision transformer's input.
FEWEST_PATCHES = 8


class Classifier(nn.Module):
    """Maps (B, C, H, W) floats in [0, 1] to logits, through `features` and the linear `head`.

    Attributes:
        early_stages: the names of the backbone's first few stages.
        channel_axis: where those stages put the channels of a feature map.
        middle_stages: the modules for a `CompositionalHead` to read, and their channels.
    """

    def __init__(
        self,
        backbone: nn.Module,
        width: int,
        classes: int,
        early_stages: Sequence[str] = (),
        channel_axis: int = 1,
        middle_stages: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = nn.Linear(width, classes)
        self.early_stages = tuple(early_stages)
        self.channel_axis = channel_axis
        self.middle_stages = dict(middle_stages or {})

    def features(self, images: Tensor) -> Tensor:
        return self.backbone(images).float()

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.features(images)).float()


def _stage(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, pool: bool = False) -> nn.Sequential:
    # Pooling before the normalisation leaves it a quarter of the work.
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding=1, bias=False),
        nn.MaxPool2d(2, ceil_mode=True) if pool else nn.Identity(),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def small_classifier(classes: int, channels: int = 3, size: int = 32) -> Classifier:
    """Five convolutions at 32 px (85,000 weights), and one more for each doubling of the size."""
    halvings = round(math.log2(size / 16))
    stages = [_stage(channels, 16, kernel=4, stride=2) if halvings > 0 else _stage(channels, 16)]
    width = 16
    for _ in range(halvings - 1):
        stages.append(_stage(width, 24, stride=2))
        width = 24
    stages += [_stage(width, 32, pool=True), _stage(32, 48), _stage(48, 64, pool=True), _stage(64, 64)]
    backbone = nn.Sequential(*stages, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    middle = {f"backbone.{len(stages) - 3}": 48, f"backbone.{len(stages) - 2}": 64}
    return Classifier(backbone, 64, classes, early_stages=("0", "1"), middle_stages=middle)


class TimmBackbone(nn.Module):
    """A timm model without its classifier, fed the size, channels and statistics that it expects."""

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, pretrained: bool, channels: int, size: int) -> None:
        import timm

        super().__init__()
        fix = "Check the name, and that its weights are in the cache or can be fetched."
        self.model = create_timm_model(name, fix, pretrained=pretrained, num_classes=0, in_chans=channels)
        config = timm.data.resolve_model_data_config(self.model)
        limits: Any = self.model.pretrained_cfg
        too_small = size < (limits.get("min_input_size") or [0])[-1]
        self.size = config["input_size"][1:] if limits.get("fixed_input_size") or too_small else None
        if self.size and isinstance(self.model, timm.models.VisionTransformer):
            # Its positions can be resampled, which costs far less than enlarging every image.
            patch = self.model.patch_embed.patch_size[0]
            self.size = (min(max(size // patch, FEWEST_PATCHES) * patch, self.size[0]),) * 2
            self.model.set_input_size(self.size)
        for statistic in ("mean", "std"):
            values = torch.tensor(config[statistic]).view(-1, 1, 1)
            self.register_buffer(statistic, values if len(values) == channels else values.mean())

    def forward(self, images: Tensor) -> Tensor:
        if self.size:
            images = functional.interpolate(images, self.size, mode="bilinear", antialias=True)
        return self.model((images - self.mean) / self.std)


def require_model(name: str, pretrained: bool) -> None:
    if name == SMALL:
        if pretrained:
            raise EdtError("The small model has no pretrained weights. Name a timm model, such as resnet18.")
        return
    import timm

    # A name with a colon, such as hf-hub:owner/model, is not in timm's own list.
    if ":" not in name and not timm.is_model(name):
        raise unknown("model", name, [SMALL, *timm.list_models()])


def create_classifier(name: str, classes: int, shape: Sequence[int], pretrained: bool = False) -> Classifier:
    """`"small"`, or any timm name, for images of `shape` (C, H, W)."""
    channels, size = shape[0], min(shape[1:])
    if name == SMALL:
        return small_classifier(classes, channels, size)
    backbone = TimmBackbone(name, pretrained, channels, size)
    try:
        with torch.no_grad():
            width = backbone.eval()(torch.zeros(1, *shape)).shape[1]
    except (AssertionError, RuntimeError) as error:
        raise EdtError(
            f"{name} cannot take {shape[1]}×{shape[2]} px images ({error}). Use a larger size."
        ) from error
    stages = [f"model.{stage['module']}" for stage in getattr(backbone.model, "feature_info", [])]
    channels_last = getattr(backbone.model, "output_fmt", "") == "NHWC"
    middle = {f"backbone.model.{name}": count for name, count in middle_stages(backbone.model).items()}
    return Classifier(backbone.train(), width, classes, stages[:-1][:3], -1 if channels_last else 1, middle)

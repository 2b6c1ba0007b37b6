"""Training only a linear head, on features that a pretrained backbone gives once for each image."""

import hashlib
from dataclasses import replace

import torch
from torch import Tensor, nn

from edt_augment.toolkit import Rows, Taps
from training_hooks.classifier import Classifier
from training_hooks.examples import Examples
from training_hooks.methods import Method
from training_hooks.precision import autocast

# Features by the hash of a batch of images. The runs of a comparison share one.
FeatureCache = dict[bytes, Tensor]


class FrozenBackbone(nn.Module):
    """Takes images, or in their place the (B, F, 1, 1) features that `encode` made of them.

    Those are the middle stages' features, which `stages` hands to a `CompositionalHead`, and then the last.
    """

    def __init__(self, model: Classifier, cache: FeatureCache) -> None:
        super().__init__()
        self.stages = nn.Identity()
        self.width = model.head.in_features
        taps = Taps(model, model.middle_stages)
        self.stage_width = taps.width - self.width
        model.eval()

        # A closure keeps the backbone out of the optimiser and in eval mode, and copies share it.
        @torch.no_grad()
        def encode(images: Tensor) -> Tensor:
            key = hashlib.sha256(images.contiguous().numpy(force=True).data).digest()
            if key not in cache:
                rows: Rows = {}
                with taps.recording(rows), autocast(images.device):
                    cache[key] = taps.features(rows, model(images))[..., None, None].cpu()
            return cache[key].to(images.device)

        self.encode = encode

    def forward(self, inputs: Tensor) -> Tensor:
        features = inputs if inputs.shape[2:] == (1, 1) else self.encode(inputs)
        self.stages(features[:, : self.stage_width])
        return features[:, self.stage_width :].flatten(1)


def frozen(model: Classifier, cache: FeatureCache) -> Classifier:
    backbone = FrozenBackbone(model, cache)
    stages = {"backbone.stages": backbone.stage_width} if backbone.stage_width else {}
    return Classifier(backbone, backbone.width, model.head.out_features, middle_stages=stages)


def encoded(examples: Examples, method: Method, model: Classifier, device: torch.device) -> Examples:
    """The examples with features for images. A method that augments adds one changed copy of each."""
    encode = model.backbone.encode
    features, cells, labels = [], [], []
    for batch in examples.batches(device):
        changed = method.augmented(batch)
        for each in (batch,) if changed is batch else (batch, changed):
            features.append(encode(each.images).cpu())  # type: ignore[operator]
            cells.append(each.cells.cpu())
            labels.append(each.labels.cpu())
    result = Examples(torch.cat(features), torch.cat(cells), examples.label_axis, task=examples.task)
    if examples.targets is None:
        result.cells[:, examples.label_axis] = torch.cat(labels)
    else:
        result = replace(result, targets=torch.cat(labels))
    if (spare := examples.unlabelled) is None or not method.uses_unlabelled:
        return result
    rows = [encode(batch.images).cpu() for batch in spare.batches(device)]  # type: ignore[operator]
    return replace(result, unlabelled=replace(spare, images=torch.cat(rows), rows=None))

"""Rivals that blend domains: Mixup in the pixels, and MixStyle in the channel statistics."""

from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.distributions import Beta

from training_hooks.classifier import Classifier
from training_hooks.examples import Batch, Examples
from training_hooks.methods.base import AcrossDomains, Ranges


class Mixup(AcrossDomains):
    """Mixup between domains (Yan et al., 2020): each is blended with the next in a shuffled ring."""

    search: ClassVar[Ranges] = {"alpha": (0.1, 10)}

    def __init__(self, model: Classifier, examples: Examples, alpha: float = 0.2) -> None:
        super().__init__(model, examples)
        self.shares = Beta(float(alpha), float(alpha))

    def loss(self, batch: Batch) -> Tensor:
        domains = batch.by_domain()
        length = min(map(len, domains))
        ring = torch.stack([rows[:length] for rows in domains])[torch.randperm(len(domains))]
        first, second = ring.flatten(), ring.roll(-1, 0).flatten()
        shares = self.shares.sample((len(ring),)).repeat_interleave(length).to(batch.images.device)
        logits = self.model(torch.lerp(batch.images[second], batch.images[first], shares.view(-1, 1, 1, 1)))
        return torch.lerp(
            self.risk(logits, batch.labels[second]), self.risk(logits, batch.labels[first]), shares
        ).mean()


def mix_styles(features: Tensor, partners: Tensor, shares: Tensor, channel_axis: int = 1) -> Tensor:
    """Give each sample `shares` of its own channel means and deviations, and the rest of its partner's."""
    places = [axis for axis in range(1, features.ndim) if axis != channel_axis % features.ndim]
    with torch.no_grad():
        mean = features.float().mean(places, keepdim=True)
        deviation = ((features - mean).square().mean(places, keepdim=True) + 1e-6).sqrt()
        shares = shares.to(mean).view(-1, *[1] * (features.ndim - 1))
        scale = torch.lerp(deviation[partners], deviation, shares) / deviation
        shift = torch.lerp(mean[partners], mean, shares) - mean * scale
    return torch.addcmul(shift, features, scale).to(features.dtype)


class MixStyle(AcrossDomains):
    """MixStyle (Zhou et al., 2021) with probability `p` after each early stage, and `pixels` on the image.

    The original leaves the image alone, but only there is a tint a matter of channel statistics: one
    convolution turns it into a change of pattern.
    """

    search: ClassVar[Ranges] = {"alpha": (0.05, 1), "p": (0.02, 1), "pixels": (0.25, 1)}

    def __init__(
        self, model: Classifier, examples: Examples, alpha: float = 0.1, p: float = 0.5, pixels: float = 0.5
    ) -> None:
        super().__init__(model, examples)
        self.shares, self.p, self.pixels = Beta(float(alpha), float(alpha)), p, pixels
        for stage in model.early_stages:
            model.backbone.get_submodule(stage).register_forward_hook(self._after_stage)

    def loss(self, batch: Batch) -> Tensor:
        return super().loss(replace(batch, images=self._mixed(batch.images, self.pixels)))

    def _after_stage(self, stage: nn.Module, inputs: object, features: Tensor) -> Tensor:
        return self._mixed(features, self.p, -1 if features.ndim == 3 else self.model.channel_axis)

    def _mixed(self, features: Tensor, chance: float, channel_axis: int = 1) -> Tensor:
        if not self.training or torch.rand(()) >= chance:
            return features
        count = len(features)
        return mix_styles(features, torch.randperm(count), self.shares.sample((count,)), channel_axis)

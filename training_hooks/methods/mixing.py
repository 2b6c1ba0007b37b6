"""Rivals that blend domains: Mixup in the pixels, and MixStyle in the statistics of early features."""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.distributions import Beta

from edt_augment.errors import EdtError
from training_hooks.classifier import Classifier
from training_hooks.examples import Batch, Examples
from training_hooks.methods.base import Method, Ranges, risk


class Mixup(Method):
    """Mixup between domains (Yan et al., 2020): each is blended with the next in a shuffled ring."""

    balance = "domain"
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
            risk(logits, batch.labels[second]), risk(logits, batch.labels[first]), shares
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


class MixStyle(Method):
    """MixStyle (Zhou et al., 2021) after each of the backbone's early stages, with probability `p`."""

    balance = "domain"
    search: ClassVar[Ranges] = {"alpha": (0.05, 1), "p": (0.25, 1)}

    def __init__(self, model: Classifier, examples: Examples, alpha: float = 0.1, p: float = 0.5) -> None:
        super().__init__(model, examples)
        if not model.early_stages:
            raise EdtError(
                "MixStyle needs a model that names its stages, and this one does not. Choose another."
            )
        self.shares, self.p = Beta(float(alpha), float(alpha)), p
        for stage in model.early_stages:
            model.backbone.get_submodule(stage).register_forward_hook(self._mix)

    def _mix(self, stage: nn.Module, inputs: object, features: Tensor) -> Tensor:
        if not self.training or torch.rand(()) >= self.p:
            return features
        channel_axis = -1 if features.ndim == 3 else self.model.channel_axis
        return mix_styles(
            features, torch.randperm(len(features)), self.shares.sample((len(features),)), channel_axis
        )

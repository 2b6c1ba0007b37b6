"""Running figures of what a model trains on, and how strongly they tempt it to go by the domain."""

import torch
from torch import Tensor, nn

from edt_augment.compositional.energies import FLOOR

# Running figures remember about this many images of each seen cell, and never fewer than the second in all.
IMAGES_PER_CELL, FEWEST_IMAGES = 30, 1000
# Keeps the split of the features solvable where no class links two domains.
RIDGE = 1e-3


class Census(nn.Module):
    """Counts the cells, and keeps the features' moments by class and by domain.

    Args:
        values: (domains, V), with a 1 for each of the domain factors' values that a domain has.

    Attributes:
        counts: (classes, domains) all the images so far.
        recent, class_sums, value_sums: running means of the cells' shares, and of the standardised features
            added up by class and by value.
    """

    counts: Tensor
    recent: Tensor
    mean: Tensor
    variance: Tensor
    class_sums: Tensor
    value_sums: Tensor
    values: Tensor

    def __init__(self, width: int, classes: int, values: Tensor) -> None:
        super().__init__()
        self.register_buffer("counts", values.new_zeros(classes, len(values)))
        self.register_buffer("recent", values.new_zeros(classes, len(values)))
        self.register_buffer("mean", values.new_zeros(width))
        self.register_buffer("variance", values.new_ones(width))
        self.register_buffer("class_sums", values.new_zeros(classes, width))
        self.register_buffer("value_sums", values.new_zeros(values.shape[1], width))
        self.register_buffer("values", values, persistent=False)

    def standardised(self, features: Tensor) -> Tensor:
        deviation = self.variance.sqrt()
        # A feature that hardly varies would otherwise become loud noise.
        return (features - self.mean) / (deviation + 0.1 * deviation.mean() + FLOOR)

    def shares(self) -> Tensor:
        """(classes, domains) each cell's share of the images."""
        return self.counts / self.counts.sum().clamp(min=1)

    def count(self, labels: Tensor, domains: Tensor, known: Tensor) -> Tensor:
        """Add the images whose domain is `known`, and return the share of the running figures they get."""
        self.counts.index_put_((labels, domains), known.to(self.counts), accumulate=True)
        return known.sum() / self._window().maximum(known.sum())

    def observe(
        self, features: Tensor, labels: Tensor, domains: Tensor, weights: Tensor, rate: Tensor
    ) -> None:
        """Move the running figures `rate` of the way to those of these images, whose `weights` sum to 1."""
        # The moments follow a changing backbone more closely than the rest need to.
        quick = (2 * rate).clamp(max=1)
        self.mean.lerp_(weights @ features, quick)
        self.variance.lerp_(weights @ (features - self.mean).square(), quick)
        weighted = self.standardised(features) * (rate * weights)[:, None]
        self.recent.mul_(1 - rate).index_put_((labels, domains), rate * weights, accumulate=True)
        self.class_sums.mul_(1 - rate).index_add_(0, labels, weighted)
        self.value_sums.mul_(1 - rate).addmm_(self.values[domains].T, weighted)

    def temptation(self) -> Tensor:
        """From 0 to 1: how far the domain gives the class away, times how much the features show of it.

        The classes count about equally. One large class would otherwise hide what becomes of the others.
        """
        return self._dependence() * self._domain_share()

    def _window(self) -> Tensor:
        wanted = (IMAGES_PER_CELL * (self.counts > 0).sum()).clamp(min=FEWEST_IMAGES)
        return self.counts.sum().minimum(wanted).clamp(min=1)

    def _dependence(self) -> Tensor:
        """The share of the images that must move to make class and domain independent, less chance's part."""
        weights = _image_weights(self.counts)
        expected = self.counts.sum(1, keepdim=True) * (weights * self.counts).sum(0)
        # How far a Poisson count lies from its mean, on average.
        stray = torch.where(expected < 1, 2 * expected * (-expected).exp(), 0.8 * expected.sqrt())
        by_chance, gap = (weights * stray).sum(), (weights * (self.counts - expected).abs()).sum()
        return ((gap - by_chance) / (2 - by_chance)).clamp(0, 1)

    def _domain_share(self) -> Tensor:
        """With features fitted as a class's part plus a domain's: the domain's share of their variance."""
        by_class, by_domain = self.recent.sum(1, keepdim=True), self.recent.sum(0)
        # Least squares, with the classes solved away, so that its size is only the number of values.
        links = self.recent @ self.values
        means = links / (by_class + FLOOR)
        normal = (self.values.T * by_domain) @ self.values - links.T @ means
        inverse = torch.linalg.inv_ex(normal + RIDGE / len(normal) * torch.eye(len(normal)).to(normal))[0]
        value_parts = inverse @ (self.value_sums - means.T @ self.class_sums)
        class_parts = (self.class_sums - links @ value_parts) / (by_class + FLOOR)

        images = self.recent * self._window()
        evened = images * _image_weights(images)
        by_class, by_domain = evened.sum(1, keepdim=True), evened.sum(0)
        centred = self.values - by_domain @ self.values
        spread = (centred.T * by_domain) @ centred
        domain = (value_parts * (spread @ value_parts)).sum(0).mean()
        classes = (by_class * (class_parts - by_class.T @ class_parts).square()).sum(0).mean()
        # Few images make domains look different by chance.
        noise = (spread * (inverse @ normal @ inverse)).sum() / self._window()
        return (domain - noise).clamp(min=0) / (domain + classes + FLOOR)


def _image_weights(counts: Tensor) -> Tensor:
    """(classes, 1) weights that add up to 1 over the images, and give all but tiny classes equal shares."""
    sizes = counts.sum(1, keepdim=True)
    weights = 1 / (sizes + IMAGES_PER_CELL)
    return weights / (weights * sizes).sum().clamp(min=1 / IMAGES_PER_CELL)

"""CycleGAN (Zhu et al., 2017) between the values of one factor.

One generator, told the value to make, and one discriminator, with an output for each value, stand for the
networks of every pair of values. Each step takes one pair.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache

import torch
from torch import Tensor, nn
from torch.nn import functional

from edt_augment.toolkit import rate_share
from training_hooks.examples import Examples
from training_hooks.precision import autocast

POOL_SIZE = 50

# Called with (B, C, H, W) images and (B,) values.
Conditioned = Callable[[Tensor, Tensor], Tensor]


class Block(nn.Module):
    """A convolution, then instance normalisation with a scale and a shift for each value."""

    def __init__(self, inputs: int, outputs: int, values: int, stride: int = 1) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.style = nn.Embedding(values, 2 * outputs)
        nn.init.normal_(self.style.weight, std=0.2)

    def forward(self, features: Tensor, values: Tensor) -> Tensor:
        features = self.convolution(features)
        scale, shift = self.style(values).to(features.dtype)[..., None, None].chunk(2, 1)
        return torch.addcmul(shift, functional.group_norm(features, features.shape[1]), 1 + scale).relu_()


class Generator(nn.Module):
    """`generator(images, values)` gives (B, C, H, W) floats in [0, 1] the (B,) values."""

    def __init__(self, channels: int, values: int, width: int = 16) -> None:
        super().__init__()
        self.down = nn.ModuleList([Block(channels, width, values, 2), Block(width, 2 * width, values, 2)])
        self.residual = nn.ModuleList(Block(2 * width, 2 * width, values) for _ in range(2))
        self.up = Block(2 * width, width, values)
        self.detail = nn.Conv2d(channels, width, 3, padding=1)
        self.tint = nn.Embedding(values, width)
        self.output = nn.Conv2d(width, channels, 3, padding=1)

    def forward(self, images: Tensor, values: Tensor) -> Tensor:
        with autocast(images.device):
            centred = 2 * images - 1
            half = self.down[0](centred, values)
            features = self.down[1](half, values)
            for block in self.residual:
                features = features + block(features, values)
            features = self.up(functional.interpolate(features, half.shape[2:]), values)
            # A path at full size keeps the edges and colours that a short fit would not relearn.
            detail = self.detail(centred) * self.tint(values).to(features.dtype)[..., None, None]
            features = (functional.interpolate(features, images.shape[2:]) + detail).relu_()
            return self.output(features).float().sigmoid()


class Discriminator(nn.Module):
    """Scores each patch of each image as a real one of the image's value."""

    def __init__(self, channels: int, values: int, width: int = 16) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(channels, width, 4, 2, 1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(width, 2 * width, 4, 2, 1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(2 * width, 4 * width, 3, 2, 1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(4 * width, values, 3, 1, 1),
        )

    def forward(self, images: Tensor, values: Tensor) -> Tensor:
        with autocast(images.device):
            return self.layers(2 * images - 1)[torch.arange(len(images)), values].float()


def generator_loss(
    generator: Conditioned,
    discriminator: Conditioned,
    images: Tensor,
    values: Tensor,
    cycle: float,
    identity: float,
) -> tuple[Tensor, Tensor]:
    """The loss of both directions, and the fakes. The two halves of the batch hold the two values."""
    others = values.flip(0)
    fakes, kept = generator(images.repeat(2, 1, 1, 1), torch.cat([others, values])).chunk(2)
    fooling = (discriminator(fakes, others) - 1).square().mean()
    # Doubled, because the usual weights are for pixels in [-1, 1].
    returning = 2 * functional.l1_loss(generator(fakes, values), images)
    keeping = 2 * functional.l1_loss(kept, images)
    return 2 * (fooling + cycle * (returning + identity * keeping)), fakes.detach()


def discriminator_loss(discriminator: Conditioned, images: Tensor, fakes: Tensor, values: Tensor) -> Tensor:
    """The least-squares loss of both values' discriminators, for real and fake images of `values`."""
    real, fake = discriminator(torch.cat([images, fakes]), values.repeat(2)).chunk(2)
    return (real - 1).square().mean() + fake.square().mean()


def _through_pool(pool: list[Tensor], fake: Tensor) -> Tensor:
    """Half of the time an earlier fake, so that the discriminator does not forget them."""
    if len(pool) < POOL_SIZE:
        pool.append(fake.clone())
    elif (place := int(torch.randint(2 * POOL_SIZE, ()))) < POOL_SIZE:
        fake, pool[place] = pool[place], fake.clone()
    return fake


def fit_cyclegan(
    examples: Examples,
    values: Tensor,
    groups: Tensor | None = None,
    *,
    steps: int = 1000,
    batch_size: int = 4,
    cycle: float = 10,
    identity: float = 0.5,
    learning_rate: float = 2e-3,
    device: torch.device | str = "cpu",
) -> Generator:
    """Fit a generator, drawing from torch's global random stream.

    Args:
        values: (N,) each example's value.
        groups: (N,) if given, two values that share some groups are compared only within those.
        batch_size: images of each of the two values in a step.
        identity: the identity loss's weight, as a share of `cycle`.
    """

    @lru_cache(maxsize=1024)
    def rows_of(value: int, other: int) -> Tensor:
        rows = (values == value).nonzero()[:, 0]
        shared = rows if groups is None else rows[torch.isin(groups[rows], groups[values == other])]
        return shared if len(shared) else rows

    present = values.unique()
    sizes = examples.images.shape[1], int(present.max()) + 1
    generator, discriminator = Generator(*sizes).to(device), Discriminator(*sizes).to(device)
    optimisers = [
        torch.optim.Adam(network.parameters(), betas=(0.5, 0.999), fused=True)
        for network in (generator, discriminator)
    ]
    pools: dict[int, list[Tensor]] = defaultdict(list)
    for step in range(steps):
        first, second = present[torch.randperm(len(present))][[0, -1]].tolist()
        sides = rows_of(first, second), rows_of(second, first)
        rows = torch.cat([side[torch.randint(len(side), (batch_size,))] for side in sides])
        images, own = examples.batch(rows, device).images, values[rows].to(device)
        rate = learning_rate * rate_share(step, steps, rising=0, falling=steps / 2)
        loss, fakes = generator_loss(generator, discriminator, images, own, cycle, identity)
        _descend(optimisers[0], loss, rate)
        pooled = [
            _through_pool(pools[value], fake) for value, fake in zip(own.tolist(), fakes.flip(0), strict=True)
        ]
        _descend(optimisers[1], discriminator_loss(discriminator, images, torch.stack(pooled), own), rate)
    return generator.requires_grad_(False).eval()


def _descend(optimiser: torch.optim.Optimizer, loss: Tensor, rate: float) -> None:
    optimiser.param_groups[0]["lr"] = rate
    optimiser.zero_grad()
    loss.backward(inputs=optimiser.param_groups[0]["params"])
    optimiser.step()

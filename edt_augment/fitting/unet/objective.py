"""One step's loss for one factor: what is drawn from the evidence, and how the losses add up."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from edt_augment._support.processes import Processes
from edt_augment.families.base import Family
from edt_augment.families.unet.family import UNetFamily
from edt_augment.families.unet.kernel import Outcome
from edt_augment.families.unet.losses import (
    LossWeights,
    Move,
    commutation_loss,
    composition_loss,
    draw_walks,
    other_values,
)
from edt_augment.fitting.evidence import Evidence
from edt_augment.fitting.unet.distances import DISTANCES, SAMPLE, Critic, Distance, l1, mse
from edt_augment.fitting.unet.settings import PIXEL_DISTANCES, UNetSettings

# Brings the GAN's loss to the scale of the per-pixel ones.
GAN_WEIGHT = 0.05
# The penalty on moving pixels. Unpaired cells cannot show that a shape was kept, so there it is higher.
FLOW_COST_FOR_PAIRS, FLOW_COST_FOR_CELLS = 0.01, 0.3
# The penalty on repainting. Below 1, it suppresses changes that the data is unsure of, and no others.
REPAINT_COST = 0.15
# Terms that doing nothing would satisfy are phased in over this many steps.
PHASE_IN = 200
# Early on, and without pairs, this pulls the mask's logits towards zero, where they have a gradient.
MASK_PULL = 0.02
# With pairs, the weight of the mask's own loss, and the pixel difference at which its target is 1.
MASK_WEIGHT, PLAIN_CHANGE = 0.1, 0.4
# The largest shift of both images of a pair, as a share of their side.
JITTER = 1 / 16


class Peer(NamedTuple):
    """Another factor's family, and the chance that a step's ℓ2 includes it."""

    axis: int
    family: Family
    chance: float


def images_per_comparison(distance: str) -> int:
    return SAMPLE if distance in ("wasserstein", "mmd") else 1


def draw_comparisons(evidence: Evidence, count: int, images: int = 1) -> Tensor:
    """(count, 2, images) source and target rows. Nearby values are easier, so they come more often."""
    matches = evidence.draw_matches(2 * count).view(count, 2, 2)
    source, target = evidence.bag_values[matches].unbind(2)
    gaps = (target - source).abs()
    if evidence.factor.kind == "cyclic":
        gaps = gaps.minimum(len(evidence.factor) - gaps)
    nearer = (gaps[:, 1] < gaps[:, 0]) & (evidence.factor.kind != "categorical")
    return evidence.draw_rows(matches[torch.arange(count), nearer.long(), :, None].expand(-1, -1, images))


def load_comparisons(
    evidence: Evidence, count: int, sample: int, device: torch.device | str
) -> tuple[Tensor, ...]:
    """About `count` images, their source and target codes, and the real images as a `Distance` takes them."""
    rows = draw_comparisons(evidence, max(count // sample, 1), sample).transpose(0, 1)
    images, real = evidence.images[rows].to(device).float()
    return images.flatten(0, 1), *evidence.values[rows].flatten(1).to(device), real


def evidence_loss(family: Family, evidence: Evidence, count: int, device: torch.device | str) -> Tensor:
    """ℓ0 on about `count` random images, by the default distance."""
    distance = UNetSettings().distance_for(evidence.factor.name, evidence.exact)
    *inputs, real = load_comparisons(evidence, count, images_per_comparison(distance), device)
    return DISTANCES[distance](family(*inputs).view_as(real), real).mean()


@dataclass(frozen=True)
class Objective:
    """Every process makes the draws for the whole batch and computes its own share of the loss.

    The shares add up to the loss of a single process.
    """

    family: UNetFamily
    critic: Critic | None
    distance: str
    batch_size: int
    weights: LossWeights
    processes: Processes

    def __call__(self, evidence: Evidence, peers: Sequence[Peer], step: int, jitter: bool) -> Tensor:
        maturity = min(step / PHASE_IN, 1)
        loss = self.weights.l0 * self._action(evidence, maturity, jitter)
        # ℓ1 and ℓ2 take several passes an image, so they share the steps between them.
        if self.weights.l2 and peers and step % 3:
            return loss + 1.5 * self.weights.l2 * self._commutation(evidence, peers)
        if self.weights.l1 and not step % 3:
            return loss + 3 * maturity * self.weights.l1 * self._composition(evidence)
        return loss

    def _action(self, evidence: Evidence, maturity: float, jitter: bool) -> Tensor:
        sample = images_per_comparison(self.distance)
        drawn = draw_comparisons(evidence, self.batch_size // sample, sample)
        rows = self.processes.share(drawn).transpose(0, 1)
        (images, real), cells = self._load(evidence, rows)
        if jitter and self.distance in PIXEL_DISTANCES:
            images, real = _shifted(torch.stack([images, real]))
        source, target = cells[..., evidence.axis].flatten(1)
        outcome = self.family.one_pass(source, target).outcome(images.flatten(0, 1), source, target)
        if self.critic is None:
            with torch.autocast(images.device.type, enabled=False):
                errors = DISTANCES[self.distance](outcome.images.view_as(real), real)
                if self.distance == "l1" and maturity < 1:
                    # Squared error rewards a first rough guess, where absolute error prefers doing nothing.
                    errors = (2 * mse(outcome.images.view_as(real), real)).lerp(errors, maturity)
        else:
            errors = _contest(self.critic, images[:, 0], outcome.images, real[:, 0], cells[1, :, 0])
        costs = self._guidance(outcome, real.flatten(0, 1), maturity)
        return (errors.sum() + costs.sum() / sample) / len(drawn)

    def _guidance(self, outcome: Outcome, real: Tensor, maturity: float) -> Tensor:
        """(B,) terms that steer each part of the edit towards the smallest change that explains the data."""
        paired, moved = self.distance in PIXEL_DISTANCES, outcome.moved.detach()
        if paired:
            # Train the paint wherever the pair differs. Where the mask is 0, it would get no gradient.
            needed = (real - moved).abs().amax(1, keepdim=True)
            costs = (1 - 0.9 * maturity) * needed * (outcome.painted - real).abs()
            # Train the mask there too, or it would saturate at 0 before the paint is any good.
            logits = outcome.frame.spread(outcome.logits - 1)
            wanted = (needed / PLAIN_CHANGE).clamp(max=1).square()
            shut = F.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
            costs = costs + (1 - maturity) * MASK_WEIGHT * shut
        else:
            costs = (1 - maturity) * MASK_PULL * outcome.logits.square().mean((1, 2, 3), keepdim=True)
        if self.distance == "l1":
            costs = costs + maturity * REPAINT_COST * (outcome.images - moved).abs()
        costs = costs.expand_as(moved).mean((1, 2, 3))
        if outcome.flow is None:
            return costs
        flow_cost = FLOW_COST_FOR_PAIRS if paired else FLOW_COST_FOR_CELLS
        return costs + flow_cost * outcome.flow.abs().mean((1, 2, 3))

    def _composition(self, evidence: Evidence) -> Tensor:
        rows = torch.randint(len(evidence), (max(self.batch_size // 4, self.processes.count),))
        walks = self._share(draw_walks(evidence.factor, evidence.values[rows]))
        images, _ = self._load(evidence, self.processes.share(rows))
        return composition_loss(self.family, images, walks, self._pixel_distance).sum() / len(rows)

    def _commutation(self, evidence: Evidence, peers: Sequence[Peer]) -> Tensor:
        count, paired = max(self.batch_size // 2, self.processes.count), self.distance in PIXEL_DISTANCES
        rows = (
            draw_comparisons(evidence, count)[..., 0] if paired else torch.randint(len(evidence), (count, 2))
        )
        cells = evidence.cells[rows[:, 0]]
        source = cells[:, evidence.axis]
        target = evidence.values[rows[:, 1]] if paired else other_values(evidence.factor, source)
        others = []
        for axis, family, chance in peers:
            values = cells[:, axis]
            moved = other_values(family.factor, values).where(torch.rand(count) < chance, values)
            others.append(Move(family, self._share(values), self._share(moved)))
        (images, real), _ = self._load(evidence, self.processes.share(rows).T)
        move = Move(self.family, self._share(source), self._share(target))
        losses = commutation_loss(move, others, images, real if paired else None, self._pixel_distance)
        return losses.sum() / count

    @property
    def _pixel_distance(self) -> Distance:
        return DISTANCES[self.distance] if self.distance in PIXEL_DISTANCES else l1

    def _share(self, drawn: Tensor) -> Tensor:
        return self.processes.share(drawn).to(self.processes.device)

    def _load(self, evidence: Evidence, rows: Tensor) -> tuple[Tensor, Tensor]:
        device = self.processes.device
        return evidence.images[rows].to(device).float(), evidence.cells[rows].to(device)


def _shifted(images: Tensor) -> Tensor:
    """All of (..., H, W) moved by the same few pixels, so that a few scenes are not memorised."""
    for axis in (-2, -1):
        side = images.shape[axis]
        reach = int(side * JITTER)
        places = torch.arange(side) + torch.randint(-reach, reach + 1, ())
        images = images.index_select(axis, places.clamp(0, side - 1).to(images.device))
    return images


def _contest(critic: Critic, images: Tensor, made: Tensor, real: Tensor, cells: Tensor) -> Tensor:
    """The generator's and the critic's losses, added: each reaches only its own weights."""
    critic.requires_grad_(False)
    fooling = F.softplus(-critic(made, cells))
    critic.requires_grad_(True)
    # The source images, as fakes of the target cell, teach the critic what the factor looks like.
    genuine, fake, unchanged = critic(torch.cat([real, made.detach(), images]), cells.repeat(3, 1)).chunk(3)
    return GAN_WEIGHT * (fooling + F.softplus(-genuine) + (F.softplus(fake) + F.softplus(unchanged)) / 2)

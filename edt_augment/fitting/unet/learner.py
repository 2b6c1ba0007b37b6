"""One factor's network while it trains."""

import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from edt_augment._support.errors import EdtError
from edt_augment._support.precision import computes_in_bfloat16
from edt_augment._support.processes import Processes
from edt_augment.families.unet.family import UNetFamily
from edt_augment.families.unet.network import STRIDE
from edt_augment.fitting.evidence import Evidence
from edt_augment.fitting.unet.distances import Critic
from edt_augment.fitting.unet.objective import PHASE_IN, Objective, Peer, images_per_comparison
from edt_augment.fitting.unet.settings import UNetSettings
from edt_augment.fitting.unet.stopping import PROGRESS, Check, Course, check
from edt_augment.kernels.subject import locate

DEFAULT_SIZES = {"image": 64, "object": 40}
CPU_BATCH, GPU_BATCH = 16, 64
AVERAGE_DECAY = 0.98
# A fit that ends this many times worse than its best check goes back to that.
RELAPSE = 1.1
# The generator's share of the learning rate, so that the critic stays ahead of it.
GAN_RATE = 0.25
CHECKS, FEWEST_STEPS_BETWEEN_CHECKS = 30, 50
# A fit is abandoned if the values make no difference after this many checks. A GAN starts more slowly.
TRIAL_CHECKS, GAN_TRIAL_CHECKS = 3, 6


class Learner:
    """A step's draws follow from the seed and its number alone, so a checkpoint needs no random state.

    Attributes:
        average: a running average of the weights. It is steadier, so it is what is judged and returned.
        best: the average as it was at the best check.
    """

    def __init__(
        self, evidence: Evidence, settings: UNetSettings, steps: int, seed: int, processes: Processes
    ) -> None:
        self.evidence, self.settings, self.seed, self.processes = evidence, settings, seed, processes
        self._reseed(0)
        self.training_part, held_out = evidence.split()
        self.held_out = held_out or evidence
        self.course = Course.of(steps)
        self.check_every = max(steps // CHECKS, FEWEST_STEPS_BETWEEN_CHECKS)
        self.family = _untrained(evidence, settings)
        distance = settings.distance_for(evidence.factor.name, evidence.exact)
        critic = Critic(evidence.factors, evidence.channels, settings.width) if distance == "gan" else None
        self.networks = nn.ModuleList([self.family, *([critic] if critic else [])]).to(processes.device)
        self.average = deepcopy(self.family).requires_grad_(False).eval()
        self.average.settings = self.family.settings
        self.best = deepcopy(self.average)
        self.kept = nn.ModuleList([*self.networks, self.average, self.best])
        batch_size = _batch_size(settings, images_per_comparison(distance), processes)
        weights = settings.weights_for(evidence)
        self.objective = Objective(self.family, critic, distance, batch_size, weights, processes)
        self.optimiser = torch.optim.Adam(
            [{"params": network.parameters()} for network in self.networks],
            betas=(0.5 if critic else 0.9, 0.99),
            foreach=True,
        )
        self.bfloat16 = settings.precision == "bfloat16" or (
            settings.precision == "auto" and computes_in_bfloat16(processes.device)
        )

    @property
    def reliability(self) -> float:
        """From 0 to 1, how much of the change the network explained at its last check."""
        return max(1 - self.course.errors[-1], 0) if self.course.values_matter else 0.0

    def step(self, peers: Sequence[Peer]) -> None:
        course = self.course
        self._reseed(2 + course.step)
        self.networks.zero_grad()
        evidence = self.evidence if course.cooling else self.training_part
        # Inside a caller's own autocast block, cached casts would outlive the step that changes the weights.
        with torch.autocast(self.processes.device.type, torch.bfloat16, self.bfloat16, cache_enabled=False):
            loss = self.objective(evidence, peers, course.step, jitter=not course.cooling)
        loss.backward()
        self._pool_gradients()
        for network in self.networks:
            nn.utils.clip_grad_norm_(network.parameters(), 0.5, foreach=True)
        shares = (1.0,) if self.objective.critic is None else (GAN_RATE * min(course.step / PHASE_IN, 1), 1.0)
        for group, share in zip(self.optimiser.param_groups, shares, strict=True):
            group["lr"] = self.settings.learning_rate * course.rate * share
        self.optimiser.step()
        course.step += 1
        follow = get_ema_multi_avg_fn(min(course.step / (course.step + 8), AVERAGE_DECAY))
        follow(list(self.average.parameters()), list(self.family.parameters()), course.step)
        if course.step % self.check_every == 0 and course.step <= course.cooling_from:
            self._check()
        if course.over:
            self._finish()

    def _check(self) -> None:
        result = self._judged()
        gan = self.objective.critic is not None
        self.course.record(result, self.settings.patience, GAN_TRIAL_CHECKS if gan else TRIAL_CHECKS)
        if self.course.errors[-1] == min(self.course.errors):
            self.best.load_state_dict(self.average.state_dict())
        # Drop a flow that adds nothing, since it costs time and sharpness; but give it time to learn first.
        settled = (
            result.error < result.nothing / 2
            or self.course.step + self.check_every > self.course.cooling_from
        )
        if settled and result.unmoved < result.error * (1 + PROGRESS):
            self.family.settings["moves"] = False

    def _finish(self) -> None:
        if self.course.abandoned:
            # Values that make no difference get no action, rather than a blur.
            self.family.settings["moves"] = False
            self.average.network.close_mask()
        elif self._judged().share > RELAPSE * min(self.course.errors, default=math.inf):
            self.average.load_state_dict(self.best.state_dict())

    def _judged(self) -> Check:
        self._reseed(1)
        result = self.processes.from_main(check(self.average, self.held_out, self.processes.device))
        if not math.isfinite(result.error):
            name = self.family.factor.name
            raise EdtError(f"The U-Net for {name!r} diverged. Fit it with a lower learning_rate.")
        return result

    def _pool_gradients(self) -> None:
        if self.processes.count > 1:
            gradients = [weight.grad for weight in self.networks.parameters() if weight.grad is not None]
            total = self.processes.sum(torch.cat([gradient.flatten() for gradient in gradients]))
            for gradient, part in zip(gradients, total.split([g.numel() for g in gradients]), strict=True):
                gradient.copy_(part.view(gradient.shape))

    def _reseed(self, stage: int) -> None:
        entropy = np.random.SeedSequence([self.seed % 2**64, self.evidence.axis, stage])
        torch.default_generator.manual_seed(int(entropy.generate_state(1)[0]))

    def result(self) -> UNetFamily:
        return self.average.cpu()

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Everything that changes during training: tensors, and JSON data."""
        tensors = {f"weights/{name}": tensor for name, tensor in self.kept.state_dict().items()}
        for index, moments in self.optimiser.state_dict()["state"].items():
            tensors |= {f"adam/{index}/{name}": tensor for name, tensor in moments.items()}
        return tensors, {"course": asdict(self.course), "family": self.family.settings}

    def restore(self, tensors: dict[str, Tensor], notes: dict[str, Any]) -> None:
        weights, adam = {}, self.optimiser.state_dict()
        for key, tensor in tensors.items():
            match key.split("/"):
                case ["weights", name]:
                    weights[name] = tensor
                case ["adam", index, name]:
                    adam["state"].setdefault(int(index), {})[name] = tensor
        self.kept.load_state_dict(weights)
        self.optimiser.load_state_dict(adam)
        self.course = Course(**notes["course"])
        self.family.settings.update(notes["family"])


def _untrained(evidence: Evidence, settings: UNetSettings) -> UNetFamily:
    frame = settings.frame
    if frame == "auto":
        frame = "object" if _object_stays_put(evidence) else "image"
    sides = evidence.images.shape[2:] if frame == "image" else [min(evidence.images.shape[2:])] * 2
    shrink = min((settings.size or DEFAULT_SIZES[frame]) / max(sides), 1)
    size = [STRIDE * math.ceil(side * shrink / STRIDE) for side in sides]
    return UNetFamily(evidence.factor, evidence.channels, settings.width, size, frame)


def _object_stays_put(evidence: Evidence) -> bool:
    """Whether a lone object is in many places in the data, while this factor leaves it where it is."""
    rows = torch.stack(evidence.draw_pairs(64))
    before, after = (locate(images) for images in evidence.images[rows])
    if before.edge_cover().mean() > 0.02 or before.centre.std(0).norm() < before.radius.median() / 2:
        return False
    steps = (after.centre - before.centre) / before.radius.clamp(min=1)[:, None]
    if not evidence.exact:
        # Unpaired objects lie anywhere, so only the mean step from each value to a higher one tells.
        source, target = evidence.values[rows]
        steps = (steps * (target - source).sign()[:, None]).mean(0, keepdim=True)
    return bool(steps.norm(dim=1).median() < 0.5)


def _batch_size(settings: UNetSettings, sample: int, processes: Processes) -> int:
    least = sample * processes.count
    if settings.batch_size is None:
        return max(CPU_BATCH if processes.device.type == "cpu" else GPU_BATCH, least)
    if settings.batch_size < least:
        raise EdtError(
            f"The U-Net's batch_size is {settings.batch_size}, but this distance takes {sample} images "
            f"at a time in each of {processes.count} process(es). Make it at least {least}."
        )
    return settings.batch_size

"""The one training loop that every method goes through."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from edt_augment import EdtError
from edt_augment.toolkit import rate_share, seeded_training
from training_hooks.classifier import SMALL, Classifier, create_classifier, require_model
from training_hooks.examples import BalancedBatches, Batch, Examples
from training_hooks.frozen import FeatureCache, encoded, frozen
from training_hooks.methods.base import Augmented, Method
from training_hooks.precision import autocast
from training_hooks.scores import CellScores

# Two domains, with enough of each for a covariance.
SMALLEST_BATCH = 4
# Looking at the loss stalls a GPU.
STEPS_PER_CHECK = 100

MethodFactory = Callable[[Classifier, Examples], Method]


class DivergedError(EdtError):
    """The loss is no longer a number."""


@dataclass(frozen=True)
class Recipe:
    """What the methods of a comparison share: AdamW, with a rate that warms up and then falls to zero.

    Attributes:
        model: "small" or a timm name.
        learning_rate: the peak; by default one that suits the model.
        crop: each training image is cropped to a random share of its area, from this up to all of it.
        flip: mirror half of the training images.
        freeze: train only the head, on features that the pretrained backbone gives once for each image.
    """

    model: str = SMALL
    pretrained: bool = False
    steps: int = 2500
    batch_size: int = 64
    learning_rate: float | None = None
    device: str = "cpu"
    crop: float = 1.0
    flip: bool = False
    freeze: bool = False

    def __post_init__(self) -> None:
        require_model(self.model, self.pretrained)
        if self.steps < 1 or self.batch_size < SMALLEST_BATCH or not 0 < self.peak_rate < math.inf:
            raise EdtError(
                f"Training takes 1 step or more, of {SMALLEST_BATCH} images or more, at a positive "
                f"learning rate; not {self.steps} of {self.batch_size} at {self.peak_rate}."
            )
        if not 0 < self.crop <= 1:
            raise EdtError(f"crop is a share of an image's area, above 0 and up to 1, not {self.crop}.")
        if self.freeze and not self.pretrained:
            raise EdtError(
                "A frozen backbone must be a pretrained one. Name a timm model, and add --pretrained."
            )
        if self.freeze and (self.crop < 1 or self.flip):
            raise EdtError("A frozen backbone sees each image once, so leave out --crop and --flip.")

    @property
    def peak_rate(self) -> float:
        if self.learning_rate is not None:
            return self.learning_rate
        return 1e-2 if self.model == SMALL else 1e-3

    @property
    def weight_decay(self) -> float:
        return 0.2 if self.model == SMALL else 0.05


DEFAULT_RECIPE = Recipe()


def augmented(augment: Callable[[Batch], Tensor]) -> MethodFactory:
    """The method that trains on `augment(batch)`, floats in [0, 1], in place of `batch.images`."""
    return partial(Augmented, augment=augment)


def train(
    examples: Examples,
    method: MethodFactory = Method,
    recipe: Recipe = DEFAULT_RECIPE,
    seed: int = 0,
    on_step: Callable[[int], None] | None = None,
    cache: FeatureCache | None = None,
) -> Method:
    """Train a new classifier and return it in eval mode. Equal seeds give equal weights to start from.

    Runs of one frozen model that share a `cache` compute no image's features twice.
    """
    device = torch.device(recipe.device)
    with seeded_training(seed, device):
        model = create_classifier(
            recipe.model, examples.outputs, examples.images.shape[1:], recipe.pretrained
        )
        if recipe.freeze:
            model = frozen(model.to(device), {} if cache is None else cache)
        learner = method(model.to(device), examples)
        learner.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        optimiser = torch.optim.AdamW(learner.parameters(), weight_decay=recipe.weight_decay, fused=True)
        real = len(examples)
        if recipe.freeze:
            examples = encoded(examples, learner, model, device)
        # Unlabelled images take up to half of each batch's places, so that every method does the same work.
        pool = examples.unlabelled if learner.uses_unlabelled and examples.targets is None else None
        drawn = math.ceil(recipe.batch_size * min(len(pool) / (len(pool) + real), 0.5)) if pool else 0
        batches = BalancedBatches(examples, learner.balance, recipe.batch_size - drawn, seed)
        for step in range(recipe.steps):
            optimiser.param_groups[0]["lr"] = recipe.peak_rate * rate_share(step, recipe.steps)
            batch = examples.batch(batches.draw(), device)
            if pool:
                batch = batch.joined(pool.batch(torch.randint(len(pool), (drawn,)), device))
            if not recipe.freeze:
                batch = learner.augmented(batch.cropped(recipe.crop, recipe.flip))
            loss = learner.update(batch, optimiser, step / recipe.steps)
            if (recipe.steps - step) % STEPS_PER_CHECK == 1 and not loss.isfinite():
                raise DivergedError(
                    f"Training diverged at a learning rate of {recipe.peak_rate:g}. Use a lower one."
                )
            if on_step:
                on_step(step + 1)
        learner.eval().finish(examples)
    return learner


@torch.no_grad()
def evaluate(model: nn.Module, examples: Examples) -> CellScores:
    """The task's score in each cell, for a model that is in eval mode."""
    device = next(model.parameters()).device
    with autocast(device):
        scores = [examples.task.scores(model(each.images), each.labels) for each in examples.batches(device)]
    return CellScores.tally(examples.cells.numpy(), torch.cat(scores).numpy(force=True))

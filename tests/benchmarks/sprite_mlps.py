"""The paper's predictors for dSprites, one MLP per factor, held as one batched model."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn

from tests.benchmarks import sprites
from training_hooks.precision import autocast

LAST_CODES = torch.tensor(sprites.SIZES[1:]) - 1


class Mlps(nn.Module):
    """4096, 256, 64, output. They share no weights; their first layers are one matrix product."""

    def __init__(self, mean_image):
        super().__init__()
        self.register_buffer("mean_image", mean_image)
        self.first = nn.Linear(sprites.SIDE**2, 256 * len(sprites.FACTORS))
        self.rest = nn.ModuleList(
            nn.Sequential(
                nn.ReLU(), nn.Linear(256, 64), nn.ReLU(), nn.Linear(64, 3 if name == "shape" else 1)
            )
            for name in sprites.FACTORS
        )

    def forward(self, images):
        """Logits for the shape, and (B, 1) estimates from 0 to 1 for the others, by name."""
        with autocast(images.device):
            hidden = self.first((images - self.mean_image).flatten(1))
        parts = zip(sprites.FACTORS, self.rest, hidden.float().split(256, 1), strict=True)
        return {name: rest(part) for name, rest, part in parts}


@dataclass(frozen=True)
class Recipe:
    """Adam, with a rate that rises for a twentieth of the steps and then falls to zero."""

    steps: int
    batch_size: int
    rate: float


def squared_errors(outputs, cells):
    estimates = torch.cat([outputs[name] for name in sprites.GEOMETRY], 1)
    return (estimates - cells[:, 1:] / LAST_CODES).square()


def supervised_loss(model, images, cells):
    outputs = model(images)
    return F.cross_entropy(outputs["shape"], cells[:, 0]) + squared_errors(outputs, cells).mean(0).sum()


def descend(loss):
    def step(model, optimiser, images, cells):
        optimiser.zero_grad()
        loss(model, images, cells).backward()
        optimiser.step()

    return step


def train(images, cells, recipe, step=None, model=None):
    """Fit a new model, or go on with one, on (N, 1, 64, 64) uint8 images."""
    step = step or descend(supervised_loss)
    model = model or Mlps((images[:4096] / 255).mean(0))
    optimiser = torch.optim.Adam(model.parameters(), recipe.rate, betas=(0.9, 0.99), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, recipe.rate, recipe.steps, pct_start=0.05, anneal_strategy="linear", cycle_momentum=False
    )
    for rows in torch.randint(len(images), (recipe.steps, recipe.batch_size)):
        step(model, optimiser, images.index_select(0, rows) / 255, cells[rows])
        schedule.step()
    return model


@torch.no_grad()
def errors(model, cells):
    """The shape's error in %, and 100 times the mean squared error of the others."""
    totals = torch.zeros(len(sprites.FACTORS))
    for batch in torch.as_tensor(cells).split(1024):
        outputs = model(torch.from_numpy(sprites.render(batch.numpy())) / 255)
        totals[0] += (outputs["shape"].argmax(1) != batch[:, 0]).sum()
        totals[1:] += squared_errors(outputs, batch).sum(0)
    return dict(zip(sprites.FACTORS, (100 * totals / len(cells)).tolist(), strict=True))

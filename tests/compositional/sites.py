"""A small task whose sites give its classes away."""

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

import edt_augment as edt
from edt_augment.model.actions import Actions
from training_hooks import FillingHook

# Each site has two classes, and shares one with the next.
SEEN = [(0, 0), (1, 0), (1, 1), (2, 1), (2, 2), (3, 2)]
EVERY = [(kind, site) for kind in range(4) for site in range(3)]
UNSEEN = [cell for cell in EVERY if cell not in SEEN]


def idle_augmenter(classes=4, **sizes):
    """One whose fit could apply nothing."""
    sizes = {"kind": classes} | (sizes or {"site": 3})
    factors = [edt.Factor(name, tuple(range(size))) for name, size in sizes.items()]
    summary = {"factors": {name: {} for name in list(sizes)[1:]}}
    return edt.Augmenter(
        edt.Grid(factors, [(0,) * len(sizes)]), ["kind"], Actions({}, {}), 3, summary=summary
    )


def idle_hook(augmenter=None):
    with pytest.warns(edt.EdtWarning, match="changes nothing"):
        return FillingHook(augmenter or idle_augmenter())


def batch_of(cells, count=64, site_shows=4.0):
    """Noisy pictures that are a class's pattern plus a site's, which is the stronger."""
    patterns = torch.randn(7, 3, 4, 4, generator=torch.Generator().manual_seed(0))
    kinds, sites = torch.tensor(cells)[torch.randint(len(cells), (count,))].T
    images = patterns[kinds] + site_shows * patterns[4 + sites] + 1.2 * torch.randn(count, 3, 4, 4)
    return (0.5 + images / 40).clamp(0, 1), kinds, {"site": sites}


class Linear(nn.Module):
    def __init__(self, classes=4):
        super().__init__()
        self.fc = nn.Linear(48, classes)

    def forward(self, images):
        return self.fc(10 * (images.flatten(1) - 0.5))


def train(model, cells=SEEN, steps=150, mix=None, **options):
    hook, optimiser = idle_hook(), torch.optim.SGD(model.parameters(), 0.01)
    model.train()
    for _ in range(steps):
        images, labels, _ = hook.fill(batch_of(cells, **options))
        if mix:
            images, labels = mix(images, labels)
        logits = model(images)
        optimiser.zero_grad()
        (cross_entropy(logits, labels) + hook.loss(model, logits)).backward()
        optimiser.step()
    return model.eval()


def accuracy(model, cells, **options):
    images, labels, _ = batch_of(cells, 1000, **options)
    return (model(images).argmax(1) == labels).float().mean().item()


def swapped(model=None):
    return edt.CompositionalHead.swap(model or Linear(), idle_augmenter())

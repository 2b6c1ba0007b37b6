"""What remains of the invariance error when the group is a learned factor, on coloured MNIST."""

import json

import numpy as np
import timm
import torch
import torch.nn.functional as F

import edt_augment as edt
from edt_augment.invariance import GInvariantHead, invariance_error
from tests.benchmarks.coloured_mnist import INKS, coloured_mnist
from tests.benchmarks.public_data import archive


def as_batch(images):
    return torch.from_numpy(images).permute(0, 3, 1, 2) / 255


def train(model, images, labels, steps=400):
    optimiser = torch.optim.AdamW(model.train().parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, steps)
    for _ in range(steps):
        rows = np.random.default_rng(schedule.last_epoch).integers(len(labels), size=32)
        optimiser.zero_grad()
        F.cross_entropy(model(as_batch(images[rows])), torch.from_numpy(labels[rows])).backward()
        optimiser.step()
        schedule.step()
    return model.eval()


def main():
    seen, _ = coloured_mnist("STEP", seed=0)
    orbit = edt.fit(seen.images, seen.table, label="digit").orbit("colour")
    data = archive("mnist")
    grey, digits = np.pad(data["x_test"][:500], ((0, 0), (2, 2), (2, 2))), torch.tensor(data["y_test"][:500])
    # The true recolourings, which the learned ones only approach.
    versions = [as_batch(grey[..., None] * ink) for ink in INKS]
    for pool in (None, "mean", "canonical"):
        torch.manual_seed(0)
        model = timm.create_model("test_resnet", num_classes=10)
        if pool:
            model = GInvariantHead.swap(model, orbit, pool, mean=0, std=1)
        train(model, seen.images, seen.digits)
        with torch.no_grad():
            logits = torch.stack([model(version) for version in versions])
        changes = (logits.amax(0) - logits.amin(0)).amax(1) / logits.abs().max()
        answers = logits.argmax(2)
        result = {
            "learned_error": invariance_error(model, versions[0], orbit, mean=0, std=1),
            "true_error": float(changes.max()),
            "median_true_error": float(changes.median()),
            "same_answer": float((answers == answers[0]).all(0).double().mean()),
            "accuracy": float((answers == digits).double().mean()),
        }
        print(
            json.dumps({"pool": pool, **{key: round(value, 4) for key, value in result.items()}}), flush=True
        )


if __name__ == "__main__":
    main()

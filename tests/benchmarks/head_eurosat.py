"""Pretrained ResNet-18 on EuroSAT: the three pools against ttach and equiadapt, over rotations and flips.

Every method gets the same backbone, frozen or fine-tuned once with random turns and flips, and then the same
training of a linear classifier. The backbone's features of all eight views are computed once.
"""

import argparse
import json
from pathlib import Path
from types import SimpleNamespace

import timm
import torch
import torch.nn.functional as F
import ttach
from torch import nn

from edt_augment.invariance import GInvariantHead
from edt_augment.invariance.group_orbits import NamedOrbit
from edt_augment.invariance.pooling import OrbitOutputs
from tests.benchmarks.public_data import eurosat

GROUP = "rot90+hflip"
ORBIT = NamedOrbit(GROUP).eval()
TRAIN, VALIDATION, TEST = slice(0, 3000), slice(3000, 3500), slice(3500, 5000)
BATCH = 50


def load():
    pixels, labels = map(torch.from_numpy, eurosat())
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    mean, std = torch.tensor(timm.data.IMAGENET_DEFAULT_MEAN), torch.tensor(timm.data.IMAGENET_DEFAULT_STD)
    return ((pixels[order] / 255 - mean) / std).permute(0, 3, 1, 2), labels[order]


def optimise(groups, loss_of, epochs):
    """AdamW with a one-cycle schedule, on random batches of training rows."""
    optimiser = torch.optim.AdamW(groups, fused=True)
    rates = [group["lr"] for group in groups]
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, rates, epochs * TRAIN.stop // BATCH, pct_start=0.1
    )
    for _ in range(epochs):
        for rows in torch.randperm(TRAIN.stop).split(BATCH):
            optimiser.zero_grad()
            loss_of(rows).backward()
            optimiser.step()
            schedule.step()


def augmented(images):
    return ORBIT.take(images, torch.randint(8, (len(images),))).contiguous(memory_format=torch.channels_last)


def make_backbone(images, labels, epochs):
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=10)
    model.to(memory_format=torch.channels_last)
    if epochs:
        loss_of = torch.autocast("cpu")(
            lambda rows: F.cross_entropy(model(augmented(images[rows])), labels[rows])
        )
        optimise([{"params": model.parameters(), "lr": 2e-3}], loss_of, epochs)
    model.reset_classifier(0)
    return model.eval().requires_grad_(False)


@torch.no_grad()
def orbit_features(backbone, images):
    with torch.autocast("cpu"):
        batches = (ORBIT(batch)[0].flatten(0, 1) for batch in images.split(8))
        return torch.cat([backbone(views) for views in batches]).float().unflatten(0, (-1, 8))


@torch.no_grad()
def poses(canonicalise, images):
    """(N, 8): for each view of each image, the view that `canonicalise` turns it into."""
    found = []
    for batch in images.split(BATCH):
        views = ORBIT(batch)[0]
        chosen = canonicalise(views.flatten(0, 1)).reshape(len(batch), 8, -1)
        found.append(torch.cdist(chosen, views.flatten(2)).argmin(2))
    return torch.cat(found)


def equiadapt_poses(backbone, classifier, images, labels):
    """Train equiadapt's canonicaliser for an epoch, on the task loss and its own prior at its own weight."""
    from equiadapt import CustomEquivariantNetwork, GroupEquivariantImageCanonicalization

    network = CustomEquivariantNetwork((3, 16, 16), 8, 5, "roto-reflection", 4, num_layers=2, device="cpu")
    # equiadapt 0.1.2 reads these from the network, which does not keep them.
    network.group_type, network.num_rotations = "roto-reflection", 4
    settings = SimpleNamespace(beta=1.0, input_crop_ratio=0.8, resize_shape=16)
    canonicaliser = GroupEquivariantImageCanonicalization(network, settings, (3, 64, 64))

    def loss_of(rows):
        posed = canonicaliser(images[rows])
        with torch.autocast("cpu"):
            task = F.cross_entropy(classifier(backbone(posed)), labels[rows])
        return task + 100 * canonicaliser.get_prior_regularization_loss()

    optimise([{"params": canonicaliser.parameters(), "lr": 1e-3}], loss_of, epochs=1)
    return poses(canonicaliser.eval(), images)


def pooled(head, classifier, features):
    return head(OrbitOutputs(classifier(features), features))


def train_classifier(features, labels, pool=None, shown=None):
    """On the pooled orbit, or on one random view of each image after `shown` has mapped it to another."""
    classifier, head = nn.Linear(512, 10), GInvariantHead(512, 10, GROUP, pool or "mean")

    def loss_of(rows):
        if pool:
            return F.cross_entropy(pooled(head, classifier, features[rows]), labels[rows])
        views = torch.randint(8, rows.shape)
        views = views if shown is None else shown[rows, views]
        return F.cross_entropy(classifier(features[rows, views]), labels[rows])

    optimise([{"params": [*classifier.parameters(), *head.parameters()], "lr": 3e-3}], loss_of, epochs=30)
    return head.requires_grad_(False), classifier.requires_grad_(False)


def ttach_logits(classifier, features):
    """ttach's own transforms and merging, on a tiny image whose pose tells which features to use."""
    marker = torch.arange(4.0).reshape(1, 1, 2, 2)
    views = ORBIT(marker)[0][0]

    def cached(view):
        return classifier(features[:, (views == view).flatten(1).all(1)][:, 0])

    return ttach.ClassificationTTAWrapper(cached, ttach.aliases.d4_transform())(marker)


def prepare(images, labels, epochs):
    torch.manual_seed(0)
    backbone = make_backbone(images, labels, epochs)
    features = orbit_features(backbone, images)
    theirs = equiadapt_poses(backbone, train_classifier(features, labels)[1], images, labels)
    return {"features": features, "equiadapt": theirs, "canonical": poses(ORBIT.single, images)}


def compare(cache, labels):
    """Each method's (N, 8, classes) logits, for every image in every pose it may arrive in."""
    features, everyone = cache["features"], torch.arange(len(labels))[:, None]
    plain = train_classifier(features, labels)[1]
    theirs = train_classifier(features, labels, shown=cache["equiadapt"])[1]
    logits = {
        "plain": plain(features),
        "ttach": ttach_logits(plain, features)[:, None],
        "equiadapt": theirs(features[everyone, cache["equiadapt"]]),
        # In training the canonical pool shows a random view, so its classifier is the plain one.
        "canonical": plain(features[everyone, cache["canonical"]]),
    }
    for pool in ("mean", "attention"):
        logits[pool] = pooled(*train_classifier(features, labels, pool), features)[:, None]
    return logits


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=8, help="of fine-tuning; 0 keeps the backbone frozen")
    parser.add_argument("--cache", type=Path, help="a file that keeps the features between runs")
    parser.add_argument("--develop", action="store_true", help="score the validation images")
    options = parser.parse_args()
    images, labels = load()
    if options.cache and options.cache.exists():
        cache = torch.load(options.cache)
    else:
        cache = prepare(images, labels, options.epochs)
        if options.cache:
            torch.save(cache, options.cache)
    rows, scores = VALIDATION if options.develop else TEST, {}
    for seed in range(3):
        torch.manual_seed(seed)
        for name, logits in compare(cache, labels).items():
            right = logits[rows].argmax(2) == labels[rows, None]
            scores.setdefault(name, []).append(100 * float(right.double().mean()))
    for name, runs in scores.items():
        print(
            json.dumps(
                {"method": name, "accuracy": round(sum(runs) / 3, 2), "runs": [round(r, 2) for r in runs]}
            )
        )


if __name__ == "__main__":
    main()

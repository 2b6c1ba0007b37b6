"""`CompositionalHead`'s time, its harm where filling is enough, and its gain in the README's own loop.

python -m tests.benchmarks.compositional time|mnist|loop
"""

import argparse
import statistics
import time
from functools import partial

import numpy as np
import timm
import torch
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

import edt_augment as edt
from tests.benchmarks import real
from tests.benchmarks.coloured_mnist import coloured_mnist
from tests.compositional.sites import idle_augmenter, idle_hook
from training_hooks import FillingHook
from training_hooks.examples import Examples
from training_hooks.methods import EDT
from training_hooks.training import Recipe, evaluate, train

# Images in a batch, their side, classes and domains.
SIZES = [(48, 64, 4, 4), (8, 224, 7, 4), (8, 224, 1000, 100)]
ROUNDS = 5


def seconds(call):
    times = []
    for _ in range(1 + ROUNDS):
        start = time.thread_time()
        call()
        times.append(time.thread_time() - start)
    return statistics.median(times[1:])


def shares(count, side, classes, domains):
    """The head's time as a share of ResNet-18's, in a training step and in inference.

    A difference of whole passes would drown in noise, so the head runs on the model's recorded activations.
    """
    plain = timm.create_model("resnet18", num_classes=classes).to(memory_format=torch.channels_last)
    optimiser = torch.optim.SGD(plain.parameters(), 0.01, momentum=0.9)
    images = torch.rand(count, 3, side, side).contiguous(memory_format=torch.channels_last)
    labels, augmenter = torch.randint(classes, (count,)), idle_augmenter(classes, site=domains)

    def step():
        optimiser.zero_grad()
        cross_entropy(plain(images), labels).backward()
        optimiser.step()

    with torch.no_grad():
        maps = plain.forward_intermediates(images, intermediates_only=True)
        pooled, logits = maps[-1].mean((2, 3)), plain(images)
    model, hook = edt.CompositionalHead.swap(plain, augmenter), idle_hook(augmenter)
    replayed = dict(zip((model.backbone.layer2[-1], model.backbone.layer3[-1]), maps[2:4], strict=True))
    replayed[model.backbone.fc] = logits
    for module, output in replayed.items():
        module.forward = lambda _, output=output: output
    model.backbone.forward = lambda _: [module(pooled) for module in replayed][-1]

    def head_step():
        hook.fill((images, labels, {"site": labels % domains}))
        hook.loss(model, model(images))

    training = seconds(head_step) / seconds(step)
    with torch.no_grad():
        return training, seconds(partial(model.eval(), images)) / seconds(partial(plain.eval(), images))


def as_examples(part, augmenter):
    cells = [[factor.code(value) for value in part.table[factor.name]] for factor in augmenter.factors]
    return Examples(torch.from_numpy(part.images).movedim(-1, 1), torch.tensor(cells).T)


def mnist(split, seed):
    """The head's strength, then accuracy in % with it and without, on unseen and on seen cells."""
    part = coloured_mnist(split, seed)[0]
    augmenter = edt.fit(part.images, part.table, label="digit", seed=seed)
    learner = train(as_examples(part, augmenter), partial(EDT, augmenter=augmenter), Recipe(steps=400), seed)
    tests = [as_examples(each, augmenter) for each in coloured_mnist(split, seed, digits_from="test")[::-1]]
    scores = [evaluate(model, test).accuracy for test in tests for model in (learner, learner.model.backbone)]
    return [float(learner.model.head.strength), *(100 * np.array(scores)).round(2).tolist()]


def loop(split):
    """The head's strength, then the blood cells' unseen and seen accuracy in %, with it and without."""
    training, test = real.load("wbc_labs", "step", split, 64, real.TRAINING, real.TEST)
    augmenter = real.fit(training, split)
    torch.manual_seed(split)
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=training.classes)
    model = edt.CompositionalHead.swap(model, augmenter)
    hook, optimiser = FillingHook(augmenter), torch.optim.AdamW(model.parameters())
    loader = DataLoader(TensorDataset(training.images / 255, training.labels), batch_size=48, shuffle=True)
    for _ in range(12):
        for batch in loader:
            images, labels = hook.fill(batch)
            logits = model(images)
            optimiser.zero_grad()
            (cross_entropy(logits, labels) + hook.loss(model, logits)).backward()
            optimiser.step()
    scores = [real.accuracies(evaluate(each, test), training) for each in (model.eval(), model.backbone)]
    return [float(model.head.strength), *np.ravel(scores).round(1).tolist()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["time", "mnist", "loop"])
    torch.set_num_threads(1)
    what = parser.parse_args().what
    if what == "time":
        for size in SIZES:
            print(
                "{} images of {} px, {} by {}: training {:.2%}, inference {:.2%}".format(
                    *size, *shares(*size)
                )
            )
    else:
        for seed in range(3):
            print(seed, *(loop(seed) if what == "loop" else mnist("STEP", seed)))

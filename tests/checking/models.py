"""Small models of the demo's shapes that take a second to make: one goes by colour, and one cannot."""

import timm
import torch
from torch import nn
from torch.nn import functional

from edt_augment.demo import SHAPES, demo_data

CLASSES = sorted(SHAPES)


def joined(*parts):
    images, tables = zip(*parts, strict=True)
    columns = {name: [value for table in tables for value in table[name]] for name in tables[0]}
    return torch.cat(list(map(torch.from_numpy, images))).numpy(), columns


def every_cell(per_cell, seed):
    return joined(demo_data("train", per_cell, seed), demo_data("test", per_cell, seed))


def small_net():
    layers = [nn.Conv2d(3, 16, 4, 2, 1), nn.BatchNorm2d(16), nn.ReLU()]
    for inputs, outputs in ((16, 24), (24, 32)):
        layers += [nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(32, len(CLASSES)))


def trained(make, images, columns, steps, prepare=lambda images: images):
    torch.manual_seed(0)
    model = make()
    inputs = prepare(torch.from_numpy(images).movedim(-1, 1) / 255)
    labels = torch.tensor([CLASSES.index(shape) for shape in columns["shape"]])
    optimiser = torch.optim.Adam(model.parameters(), fused=True)
    for step, rows in enumerate(torch.randint(len(labels), (steps, 32))):
        optimiser.param_groups[0]["lr"] = 0.02 * (1 - step / steps)
        optimiser.zero_grad()
        functional.cross_entropy(model(inputs[rows]), labels[rows]).backward()
        optimiser.step()
    return model.eval()


def timm_net(name="test_resnet", **options):
    return timm.create_model(name, num_classes=len(CLASSES), **options)

"""The time of every public call of `edt_augment.invariance`, on a small and a large input."""

import argparse
import time
from functools import partial
from statistics import median

import numpy as np
import timm
import torch

from edt_augment import EdtError
from edt_augment.invariance import (
    CGConv2d,
    CGLinear,
    CGSequence,
    EquivariantLinear,
    GInvariantHead,
    Group,
    InvariantConv2d,
    InvariantLinear,
    Lattice,
    equivariant_basis,
    invariance_error,
    invariant_basis,
    reynolds,
    select_invariance,
)
from edt_augment.invariance.pooling import POOLS

D4, ALL = "rot90+hflip", "rot90+hflip+rgb"


def seconds(call):
    """The median of up to five calls after a first, stopping once they have taken 3 s in all."""
    times = []
    while len(times) < 6 and sum(times) < 3:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return median(times[1:] or times)


def row(name, *calls):
    print(f"| {name} | " + " | ".join(f"{1000 * seconds(call):,.1f}" for call in calls) + " |", flush=True)


def step(module, *shape):
    """A forward and a backward pass."""
    inputs = torch.randn(shape)
    return lambda: module.train()(inputs).sum().backward()


def inference(module, *shape):
    inputs = torch.randn(shape)
    return torch.no_grad()(lambda: module.eval()(inputs))


def shifts(side):
    """All side² cyclic shifts of a square."""
    return Group.cyclic(side) * Group.cyclic(side)


def exchanges(count, pixels):
    """Candidates that each exchange the two halves of every block of one size: 2 ** count elements in all."""
    return {f"bit {bit}": Group([np.arange(pixels) ^ (1 << bit)]) for bit in range(count)}


def turn(order):
    cos, sin = np.cos(2 * np.pi / order), np.sin(2 * np.pi / order)
    return [[cos, -sin], [sin, cos]]


def groups():
    row("`named`, `order`", *(lambda s=s: Group.named(ALL, (3, s, s)).order for s in (8, 224)))
    row("`symmetric`, `order`", *(lambda n=n: Group.symmetric(n).order for n in (4, 8)))
    row("`Group` of matrices", *(partial(Group, [turn(order)]) for order in (8, 10_000)))
    for name, call in {"table": lambda g: g.table, "check": Group.check, "regular": Group.regular}.items():
        row(f"`{name}`", *(lambda s=s, call=call: call(shifts(s)) for s in (4, 32)))
    row("`from_elements`", *(partial(Group.from_elements, shifts(side).elements) for side in (4, 32)))


def bases():
    row("`reynolds`", *(partial(reynolds, shifts(side)) for side in (8, 64)))
    row("`invariant_basis`", *(partial(invariant_basis, Group.named(ALL, (3, s, s))) for s in (8, 1024)))
    row("`equivariant_basis`", *(partial(equivariant_basis, shifts(s), shifts(s)) for s in (8, 64)))
    row("`equivariant_basis`, matrices", *(partial(equivariant_basis, g, g) for g in map(turns, (2, 16))))
    row("`Lattice.named`", *(partial(Lattice.named, ALL.split("+"), (3, s, s)) for s in (5, 36)))
    row("`Lattice.of`", *(partial(Lattice.of, exchanges(count, 1 << count)) for count in (3, 8)))
    row("`Lattice.sequence`", *(partial(Lattice.sequence, length) for length in (10, 1000)))
    lattices = [Lattice.named(ALL.split("+"), (3, side, side)) for side in (5, 28)]
    row("`solve`", *(partial(lattice.solve, torch.randn(64, lattice.size)) for lattice in lattices))


def turns(count):
    """One eighth of a turn, in each of `count` planes."""
    return Group([np.kron(np.eye(count), turn(8))])


def layers():
    images = [Group.named(D4, (3, side, side)) for side in (8, 224)]
    row("`InvariantLinear`", *(step(InvariantLinear(g, 256), 32, g.degree) for g in images))
    row("`EquivariantLinear`", *(step(EquivariantLinear(g, g), 32, g.degree) for g in map(shifts, (8, 48))))
    row("`InvariantConv2d`", *(step(InvariantConv2d(c, c, 5, D4), 32, c, 16, 16) for c in (8, 128)))
    row("`CGConv2d`", *(step(CGConv2d(c, c, 5, D4.split("+")), 32, c, 16, 16) for c in (8, 128)))
    row("`Conv2d`", *(step(torch.nn.Conv2d(c, c, 5), 32, c, 16, 16) for c in (8, 128)))
    lattices = [Lattice.named(ALL.split("+"), (3, side, side)) for side in (5, 28)]
    row("`CGLinear`", *(step(CGLinear(lattice, 256), 32, lattice.size) for lattice in lattices))
    sequences = {length: CGSequence(length, 128) for length in (10, 1000)}
    row("`CGSequence`", *(step(layer, 32, length, 16) for length, layer in sequences.items()))
    row("`block_norms`", *(lambda s=s: s.block_norms().sum().backward() for s in sequences.values()))


def head():
    cases = {
        timm.create_model("mobilenetv3_small_050", num_classes=10): (2, 3, 64, 64),
        timm.create_model("vit_tiny_patch16_224", num_classes=10): (2, 3, 224, 224),
    }
    row("`swap`", *(partial(GInvariantHead.swap, model, ALL) for model in cases))
    for name, run in {"inference": inference, "training": step}.items():
        row(f"Plain, {name}", *(run(model, *shape) for model, shape in cases.items()))
        for pool in POOLS:
            swapped = {GInvariantHead.swap(model, D4, pool): shape for model, shape in cases.items()}
            row(f"`{pool}`, {name}", *(run(model, *shape) for model, shape in swapped.items()))


def own_group():
    """A panorama's 56 starting points, under a backbone that costs next to nothing."""
    backbone = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    for pool in ("mean", "canonical"):
        calls = []
        for side in (56, 224):
            group = Group.from_functions([partial(torch.roll, shifts=side // 56, dims=-1)], (side, side))
            calls.append(inference(GInvariantHead.swap(backbone, group, pool), 16, 3, side, side))
        row(f"`{pool}`, own group", *calls)


def red_or_green(count, side):
    labels, images = torch.arange(count) % 2, 0.5 * torch.rand(count, 3, side, side)
    images[torch.arange(count), labels] += 0.5
    return list(zip(images.split(32), labels.split(32), strict=True))


def refusal(*arguments):
    try:
        select_invariance(*arguments)
    except EdtError:
        return
    raise AssertionError("It was not refused.")


def measuring():
    model = timm.create_model("test_efficientnet", num_classes=2)
    batches = [torch.randn(2, 3, 32, 32), torch.randn(64, 3, 128, 128)]
    row("`invariance_error`", *(partial(invariance_error, model, batch, ALL) for batch in batches))
    select = partial(select_invariance, model, steps=100, lr=1e-2, mean=0, std=1, verbose=False)
    row(
        "`select_invariance`",
        partial(select, red_or_green(256, 16), red_or_green(64, 16), ["hflip", "rgb"]),
        partial(select, red_or_green(20_000, 16), red_or_green(512, 16), exchanges(8, 256)),
    )
    few = red_or_green(64, 16)
    pairs = {f"{i}": Group.symmetric(256, [i, i + 1]) for i in range(7)}
    row("`select_invariance`, refusing 40,320 views", partial(refusal, model, few, few, pairs))


def main():
    parts = {part.__name__: part for part in (groups, bases, layers, head, own_group, measuring)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    torch.manual_seed(0)
    print("| Call | Small, ms | Large, ms |")
    for name in parser.parse_args().parts:
        parts[name]()


if __name__ == "__main__":
    main()

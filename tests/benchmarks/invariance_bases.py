"""The time to build a basis, from the generators on: orbits against emlp and a dense eigensolver."""

import argparse
import json
import time
import tracemalloc
from importlib.util import find_spec

import numpy as np

from edt_augment.invariance import Group, equivariant_basis, invariant_basis

NAMES = "rot90+hflip+rgb"


def by_orbits(kind, side):
    group = Group.named(NAMES, (3, side, side))
    return (invariant_basis(group) if kind == "invariant" else equivariant_basis(group, group)).dim


def by_eigensolver(kind, side):
    elements = Group.named(NAMES, (3, side, side)).elements
    if kind == "equivariant":
        elements = (elements[:, :, None] * elements.shape[1] + elements[:, None]).reshape(len(elements), -1)
    average = np.zeros((elements.shape[1],) * 2)
    np.add.at(average, (np.arange(len(average)), elements), 1 / len(elements))
    return int((np.linalg.eigh(average)[0] > 0.5).sum())


def by_emlp(kind, side):
    import emlp.groups
    from emlp.reps import Rep, V
    from emlp.reps.linear_operators import LazyPerm

    class Images(emlp.groups.Group):
        is_permutation = True

        def __init__(self):
            self.discrete_generators = [LazyPerm(p) for p in Group.named(NAMES, (3, side, side)).generators]
            super().__init__(side)

    Rep.solcache.clear()
    vectors = V(Images())
    return (vectors if kind == "invariant" else vectors >> vectors).equivariant_basis().shape[1]


def timed(build, *arguments):
    start = time.perf_counter()
    return build(*arguments), time.perf_counter() - start


def full_size():
    image, small = (lambda: Group.named(NAMES, (3, 224, 224))), Group.named(NAMES)
    builds = {
        "invariant": lambda: invariant_basis(image()),
        "equivariant to (3, 2, 2)": lambda: equivariant_basis(image(), small),
    }
    for name, build in builds.items():
        basis, seconds = timed(build)
        tracemalloc.start()
        build()
        # tracemalloc sees NumPy and SciPy, but not torch's buffers.
        peak = tracemalloc.get_traced_memory()[1] + sum(buffer.nbytes for buffer in basis.buffers())
        tracemalloc.stop()
        print(json.dumps({"3x224x224": name, "dim": basis.dim, "seconds": seconds, "megabytes": peak / 1e6}))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--invariant", type=int, nargs="*", default=[16, 28], help="image sides")
    parser.add_argument("--equivariant", type=int, nargs="*", default=[3, 4])
    options = parser.parse_args()
    full_size()
    peers = [by_eigensolver, *([by_emlp] if find_spec("emlp") else [])]
    for peer in peers:
        peer("invariant", 2)
    for kind in ("invariant", "equivariant"):
        for side in getattr(options, kind):
            dim, ours = sorted(timed(by_orbits, kind, side) for _ in range(9))[4]
            row = {"kind": kind, "side": side, "dim": dim, "by_orbits": ours}
            for peer in peers:
                their_dim, seconds = timed(peer, kind, side)
                row[peer.__name__] = {"dim": their_dim, "seconds": seconds, "ratio": round(seconds / ours)}
            print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()

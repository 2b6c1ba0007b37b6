"""Groups of affine maps, as (..., 3, 3) matrices on (x, y, 1). Each also holds quarter turns and mirrors."""

import torch
from torch import Tensor

# The top two rows of each generator.
GENERATORS = {
    "shift": [[0, 0, 1, 0, 0, 0], [0, 0, 0, 0, 0, 1]],
    "rotation": [[0, -1, 0, 1, 0, 0]],
    "scale": [[1, 0, 0, 0, 1, 0]],
    "stretch": [[1, 0, 0, 0, 0, 0], [0, 0, 0, 0, 1, 0]],
    "shear": [[0, 1, 0, 0, 0, 0]],
    "vertical shear": [[0, 0, 0, 1, 0, 0]],
}

Motion = tuple[str, ...]
SIMILARITY: Motion = ("rotation", "scale", "shift")
AFFINE: Motion = ("rotation", "stretch", "shear", "shift")
# Simplest first.
MOTIONS: tuple[Motion, ...] = (
    (),
    ("rotation",),
    ("scale",),
    ("shear",),
    ("vertical shear",),
    ("shift",),
    ("stretch",),
    ("rotation", "scale"),
    ("rotation", "shift"),
    ("scale", "shift"),
    SIMILARITY,
    AFFINE,
)


def without_shift(motion: Motion) -> Motion:
    return tuple(part for part in motion if part != "shift")


def generators(motion: Motion) -> Tensor:
    """(K, 3, 3) directions in which a map may change."""
    rows = [[*row, 0, 0, 0] for part in motion for row in GENERATORS[part]]
    return torch.tensor(rows, dtype=torch.float32).view(-1, 3, 3)


def along(motion: Motion, amounts: Tensor) -> Tensor:
    """The maps reached by going (..., K) `amounts` along the generators."""
    return torch.linalg.matrix_exp(torch.tensordot(amounts, generators(motion), 1))


def right_angles() -> Tensor:
    """(8, 3, 3) quarter turns and their mirror images, the identity first."""
    turns = along(("rotation",), torch.arange(4.0)[:, None] * torch.pi / 2).round()
    return torch.cat([turns, turns * torch.tensor([-1.0, 1, 1])])


def nearest_right_angle(maps: Tensor) -> Tensor:
    """Positions in `right_angles()`."""
    return (maps.flatten(-2) @ right_angles().flatten(1).T).argmax(-1)


def projected(maps: Tensor, motion: Motion) -> Tensor:
    """The nearest maps within a motion."""
    result = right_angles()[nearest_right_angle(maps)]
    if motion:
        to_amounts = generators(motion).flatten(1).pinverse()
        for _ in range(8):
            remainder = result.inverse() @ maps - torch.eye(3)
            result = result @ along(motion, (remainder.flatten(1) @ to_amounts).clamp(-0.5, 0.5))
    return result


def strangeness(maps: Tensor) -> Tensor:
    """0 for a map that only shifts or scales, 1 for a half turn, and more if it mirrors or distorts."""
    linear = maps[..., :2, :2]
    determinant = linear.det()
    unit = linear / determinant.abs().sqrt()[..., None, None]
    distortion = (unit.square().sum((-2, -1)) - 2).clamp_min(0).sqrt()
    return (unit - torch.eye(2)).norm(dim=(-2, -1)) / 8**0.5 + (determinant < 0) / 2 + distortion

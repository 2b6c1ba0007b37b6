"""Monoid actions on one factor's codes, and their products on cells."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Action:
    """A map of a factor's codes to themselves. `a @ b` does `b` first."""

    images: tuple[int, ...]

    @classmethod
    def identity(cls, size: int) -> "Action":
        return cls(tuple(range(size)))

    def __call__(self, code: int) -> int:
        return self.images[code]

    def __matmul__(self, first: "Action") -> "Action":
        return Action(tuple(self.images[code] for code in first.images))


@dataclass(frozen=True)
class ProductAction:
    """One action per factor, applied to a cell componentwise. `a @ b` does `b` first."""

    parts: tuple[Action, ...]

    @classmethod
    def of(cls, action: Action, axis: int, sizes: Sequence[int]) -> "ProductAction":
        """`action` on the factor at `axis`, leaving the others alone."""
        return cls(tuple(action if i == axis else Action.identity(size) for i, size in enumerate(sizes)))

    def __call__(self, cell: Sequence[int]) -> tuple[int, ...]:
        return tuple(part(code) for part, code in zip(self.parts, cell, strict=True))

    def __matmul__(self, first: "ProductAction") -> "ProductAction":
        return ProductAction(tuple(a @ b for a, b in zip(self.parts, first.parts, strict=True)))

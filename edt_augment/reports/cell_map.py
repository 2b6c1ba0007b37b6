"""A grid of cells, seen from two of its factors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from edt_augment.algebra import Factor, Value

MOST_VALUES = 40


@dataclass(frozen=True)
class Tile:
    """
    Attributes:
        state: real images; missing but fillable, or generated; missing and out of reach.
        shade: from 0 to 1, how strongly the tile is coloured.
        hint: shown on hovering, after the cell's values.
        picture: a data URL.
    """

    text: str = ""
    state: Literal["seen", "fillable", "unreachable"] = "seen"
    shade: float = 0.0
    hint: str = ""
    picture: str | None = None


@dataclass(frozen=True)
class CellMap:
    """`tiles[i][j]` stands for value `i` of `down` and value `j` of `across`, as far as they are shown."""

    down: Factor
    across: Factor
    tiles: list[list[Tile]]

    @property
    def columns(self) -> Sequence[Value]:
        return self.across.values[: len(self.tiles[0])]

    @property
    def rows(self) -> list[tuple[Value, list[Tile]]]:
        return list(zip(self.down.values, self.tiles, strict=False))

    @property
    def omission(self) -> str:
        """A sentence on the values that did not fit, if any."""
        sides = ((self.down, len(self.tiles)), (self.across, len(self.tiles[0])))
        cut = [
            f"{shown} of {len(factor):,} values of {factor.name}"
            for factor, shown in sides
            if shown < len(factor)
        ]
        return f"Showing the first {' and '.join(cut)}." if cut else ""

    def cropped(self, rows: int, columns: int) -> "CellMap":
        return CellMap(self.down, self.across, [row[:columns] for row in self.tiles[:rows]])


def cell_map(down: Factor, across: Factor, tile: Callable[[int, int], Tile]) -> CellMap:
    """Call `tile(row code, column code)` for the first values of each factor."""
    rows, columns = (range(min(len(factor), MOST_VALUES)) for factor in (down, across))
    return CellMap(down, across, [[tile(row, column) for column in columns] for row in rows])

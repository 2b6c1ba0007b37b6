"""What a table of factors holds and lacks, and how much of the lack can be filled."""

from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from edt_augment.algebra import Grid, Value
from edt_augment.data.columns import EMPTY
from edt_augment.data.links import Links, cell_values, reach_by
from edt_augment.data.roles import OBJECTS
from edt_augment.data.table import Table

MOST_LISTED_CELLS = 1_000


@dataclass(frozen=True)
class Tie:
    """How much a domain gives a label away.

    Attributes:
        cramers_v: 0 if they are independent, 1 if one fixes the other.
        shortcut_accuracy: the mean accuracy per class of the best guess at the label from the domain alone.
        baseline_accuracy: that of a blind guess.
    """

    label: str
    domain: str
    cramers_v: float
    shortcut_accuracy: float
    baseline_accuracy: float


class Audit:
    """
    Attributes:
        grid: the cells that hold images. With tags, an image counts in the cell of each.
        counted: what the grid counts: "image", or "object".
        reach: the cells that are seen, or that the learned factors' actions lead to.
        fillable: how many of those are missing.
        links: the fewest extra cells that would connect every value of every learned factor.
    """

    def __init__(self, table: Table) -> None:
        self.table, self.grid, links = table, table.occurrences, Links(table)
        self.counted = "object" if OBJECTS in table.tags else "image"
        self.reach = reach_by(self.grid, links.islands)
        self.fillable = self.reach.unseen
        self.links = links.missing()

    @property
    def missing(self) -> int:
        return self.grid.size - len(self.grid.seen)

    @cached_property
    def unlabelled(self) -> dict[str, np.ndarray]:
        """For each domain, the unlabelled images by its values, and last those that have none."""
        table, codes = self.table, self.table.unlabelled.codes
        return {
            factor.name: np.bincount(codes[:, axis] % (len(factor) + 1), minlength=len(factor) + 1)
            for axis, factor in enumerate(table.factors)
            if factor.name in table.learned and factor.name not in table.labels
        }

    @cached_property
    def new_sites(self) -> dict[str, list[Value]]:
        """For each domain that has any, the values that no labelled image has."""
        table, incomplete, found = self.table, self.table.incomplete, {}
        labelled = incomplete.codes[~np.isin(incomplete.rows, table.unlabelled.rows)]
        for name in self.unlabelled:
            axis = self.grid.axis(name)
            if len(codes := np.setdiff1d(table.new_values(name), labelled[:, axis])):
                found[name] = [table.factors[axis].values[code] for code in codes]
        return found

    def role(self, name: str) -> str:
        roles = [("label", self.table.labels), ("learned", self.table.learned)]
        return ", ".join(role for role, names in roles if name in names) or "matched on"

    def first_missing(self, most: int) -> np.ndarray:
        """The first `most` unseen cells, in sorted order."""
        sizes = [len(factor) for factor in self.grid.factors]
        # Floats, because a grid may overflow 64 bits. Only small positions matter, and those are exact.
        taken = self.grid.seen @ np.cumprod([1.0, *sizes[:0:-1]])[::-1]
        candidates = np.arange(min(self.grid.size, len(taken) + most))
        places = candidates[~np.isin(candidates, taken[taken < len(candidates)].astype(np.int64))][:most]
        cells = np.zeros((len(places), len(sizes)), np.int64)
        for axis in reversed(range(len(sizes))):
            places, cells[:, axis] = np.divmod(places, sizes[axis])
        return cells

    @cached_property
    def ties(self) -> list[Tie]:
        """Each label against each domain, strongest first. Without labels, each learned factor's ties."""
        names, labels = [factor.name for factor in self.table.factors], self.table.labels
        pairs = [(label, name) for label in labels for name in names if name not in labels] or [
            (second, first) if second not in self.table.learned else (first, second)
            for first, second in combinations(names, 2)
            if first in self.table.learned or second in self.table.learned
        ]
        return sorted((self._tie(*pair) for pair in pairs), key=lambda tie: -tie.cramers_v)

    def _tie(self, label: str, domain: str) -> Tie:
        axes = [self.grid.axis(label), self.grid.axis(domain)]
        joint = Grid([self.grid.factors[axis] for axis in axes], self.grid.seen[:, axes], self.grid.counts)
        share = joint.counts / joint.counts.sum()
        by_label, by_domain = (np.bincount(codes, share) for codes in joint.seen.T)
        classes, domains = int(np.count_nonzero(by_label)), int(np.count_nonzero(by_domain))
        phi_squared = (share**2 / (by_label[joint.seen[:, 0]] * by_domain[joint.seen[:, 1]])).sum() - 1
        best = np.zeros(len(by_domain))
        np.maximum.at(best, joint.seen[:, 1], share / by_label[joint.seen[:, 0]])
        cramers_v = np.sqrt(max(phi_squared, 0) / max(min(classes, domains) - 1, 1))
        figures = cramers_v, best.sum() / classes, 1 / classes
        return Tie(label, domain, *(round(float(figure), 4) for figure in figures))

    def _unlabelled_json(self, name: str) -> dict[str, Any]:
        if name not in self.unlabelled:
            return {}
        return {"unlabelled": self.unlabelled[name][:-1].tolist(), "new_sites": self.new_sites.get(name, [])}

    def as_json(self) -> dict[str, Any]:
        factors, grid = self.table.factors, self.grid
        missing = self.first_missing(MOST_LISTED_CELLS)
        fillable = self.reach.has_codes(missing, range(len(factors)))
        return {
            "images": len(self.table.rows),
            **({"objects": int(grid.counts.sum())} if self.counted == "object" else {}),
            "rows_left_out": self.table.length - len(self.table.rows) - len(self.table.incomplete),
            "unlabelled": len(self.table.unlabelled),
            "model_labelled": int(self.table.is_model_labelled.sum()),
            "labels": list(self.table.labels),
            "learned": list(self.table.learned),
            "factors": {
                factor.name: {
                    "kind": factor.kind,
                    "values": list(factor.values),
                    "counts": np.bincount(grid.seen[:, axis], grid.counts, len(factor)).astype(int).tolist(),
                    "empty": int((self.table.incomplete.codes[:, axis] == EMPTY).sum()),
                }
                | self._unlabelled_json(factor.name)
                for axis, factor in enumerate(factors)
            },
            "cells": {
                "total": grid.size,
                "seen": len(grid.seen),
                "missing": self.missing,
                "fillable": self.fillable,
                "unreachable": self.missing - self.fillable,
            },
            "ties": [asdict(tie) for tie in self.ties],
            "seen": [
                {"cell": cell_values(factors, cell), f"{self.counted}s": int(count)}
                for cell, count in zip(grid.seen[:MOST_LISTED_CELLS], grid.counts, strict=False)
            ],
            "missing": [
                {"cell": cell_values(factors, cell), "fillable": bool(flag)}
                for cell, flag in zip(missing, fillable, strict=True)
            ],
            "extra_images": [
                {"connects": link.factor, "cell": cell_values(factors, link.cell)}
                | ({} if link.partner is None else {"paired_with_row": link.partner + 1})
                for link in self.links
            ],
            "notes": list(self.table.notes),
        }

"""Which unlabelled images are most worth labelling."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from edt_augment._support import limits
from edt_augment._support.errors import EdtError, warn_of
from edt_augment._support.progress import Progress, silent
from edt_augment.algebra import even_sample, row_ids
from edt_augment.checking.cells import RARE, cell_counts, less_group_means, presence
from edt_augment.checking.held_out import only_label
from edt_augment.data import EMPTY, SplitSpec, Table, build_table, open_images
from edt_augment.data.table import FactorSpecs, Names
from edt_augment.discovery.encoder import Encoder

# The features of some rows, as (N, F).
Describe = Callable[[np.ndarray], np.ndarray]

MOST_CANDIDATES, MOST_LABELLED, LARGEST_BUDGET = 4_000, 2_000, 2_000
_NEIGHBOURS = 10
_DIRECTIONS = 64
# A larger reach spreads the picks further apart. A label helps less in other domains than in its own.
_REACH, _ACROSS_DOMAINS = 1.6, 0.5


def pick_to_label(
    images: Any,
    table: Any,
    budget: int,
    *,
    label: Names = None,
    factors: FactorSpecs = None,
    split: SplitSpec = None,
    encoder: str | os.PathLike[str] | None = None,
    features: Any = None,
    progress: Progress = silent,
) -> list[int]:
    """The positions of the `budget` unlabelled images that are most worth labelling, the best first.

    They are likely to lie in missing cells, typical of those, and spread over them.

    Args:
        images, table, label, factors, split: as `fit` takes them. An unlabelled image has an empty label.
        encoder: a pretrained timm model, or its folder. By default built-in statistics, which do worse.
        features: in place of an encoder, an (N, F) array with a row for each image, from any model.
        progress: called with a task's description, the steps done and the steps in all.
    """
    source = open_images(images)
    built = build_table(table, label=label, factors=factors, split=split)
    built.require_images(len(source))
    require_choice(built, budget)
    if features is None:
        describer = Encoder(encoder)
        rows, notes = pick(built, budget, partial(describer.contents, source, progress=progress))
        notes += [f"Images were compared by {describer.description}."] * (encoder is None)
    else:
        array = np.asarray(features.detach().cpu().float() if hasattr(features, "detach") else features)
        if encoder is not None or array.shape[:-1] != (len(source),) or not np.isfinite(array).all():
            raise EdtError(f"Give features= as ({len(source)}, F) finite numbers, and without encoder=.")
        rows, notes = pick(built, budget, array.__getitem__)
    warn_of(notes)
    return rows


def require_choice(table: Table, budget: int) -> None:
    """Raise if nothing can be picked, before any slow work."""
    label = only_label(table.labels, table.factors)
    if budget < 1:
        raise EdtError(f"The budget is a number of images, 1 or more, not {budget}.")
    limits.require_at_most(LARGEST_BUDGET, budget, "The budget", "images", "Label that many, and ask again.")
    if not len(table.unlabelled):
        fix = f"Add rows for some, with an empty {label.name!r}."
        if table.length > len(table.rows) + len(table.incomplete):
            fix += " To use rows that are not for training, --ignore the column that marks them: often split."
        raise EdtError(f"No image is unlabelled. {fix}")


def pick(table: Table, budget: int, describe: Describe) -> tuple[list[int], list[str]]:
    """The chosen rows, and notes."""
    table, notes = table.real(), []
    label = table.grid.axis(table.labels[0])
    axes = [table.grid.axis(name) for name in table.learned if name not in table.labels]
    labelled = table.select(even_sample(row_ids(table.codes), MOST_LABELLED))
    pool = table.unlabelled
    pool = pool.select(even_sample(row_ids(pool.codes + 1), MOST_CANDIDATES))
    if len(pool) < len(table.unlabelled):
        notes.append(f"Images were picked among {len(pool):,} of the {len(table.unlabelled):,} unlabelled.")
    if len(pool) <= budget:
        return pool.rows.tolist(), [f"The budget covers all {len(pool):,} unlabelled images."]
    values = np.concatenate([table.codes, labelled.codes, pool.codes])[:, [label, *axes]]
    values[:, 0], known = 0, (values[:, 1:] != EMPTY).all(1)
    ids = np.full(len(values), EMPTY)
    ids[known] = row_ids(values[known])
    counts = cell_counts(
        table.codes[:, label], ids[: len(table.rows)], (len(table.factors[label]), ids.max() + 1)
    )
    features = describe(np.concatenate([labelled.rows, pool.rows]))
    chosen = choose(features, ids[len(table.rows) :], len(labelled.rows), presence(counts) < RARE, budget)
    return pool.rows[chosen].tolist(), notes


def choose(
    features: np.ndarray, domains: np.ndarray, count: int, missing: np.ndarray, budget: int
) -> list[int]:
    """Greedily, the candidates whose labels would put right the most others of the missing cells.

    Args:
        features, domains: of `count` labelled images and then of the candidates, whose domain may be -1.
        missing: (classes, domains) the cells that need images.
    """
    spread = features.std(0)
    features = ((features - features.mean(0)) / (spread + 0.05 * spread.mean() + 1e-12)).astype(np.float32)
    places = _main_directions(features)
    domains = _with_gaps_filled(domains, places)
    novelty, own = _novelty(places, domains, count), domains[count:]

    # Each domain gets weight for its missing cells, however many candidates it has.
    mass = np.maximum(np.bincount(own, novelty**2), 0.25 * np.bincount(own))[own]
    need = (novelty**2 * (missing.sum(0)[own] + 0.1) / mass).astype(np.float32)

    # helps[i, j]: how surely a label on candidate j would put candidate i right.
    helps = _sway(features[:count], features[count:], int((~missing).sum()))
    contents = _unit(less_group_means(places[count:], own)).astype(np.float32)
    helps *= (contents @ contents.T).clip(0)
    helps *= _REACH * novelty
    helps[own[:, None] != own] *= _ACROSS_DOMAINS
    helps.clip(max=0.99, out=helps)
    chosen: list[int] = []
    for _ in range(budget):
        gains = need @ helps
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        need *= 1 - helps[:, chosen[-1]]
        need /= need.max() + 1e-30
    return chosen


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-12)


def _main_directions(features: np.ndarray) -> np.ndarray:
    """Unit rows along the leading principal axes, half whitened so that the first few do not rule."""
    rows = _unit(features)
    sizes, axes = np.linalg.eigh(rows.T @ rows)
    return _unit(rows @ (axes[:, -_DIRECTIONS:] / sizes[-_DIRECTIONS:].clip(1e-3) ** 0.25))


def _with_gaps_filled(domains: np.ndarray, places: np.ndarray) -> np.ndarray:
    """An image with no domain takes that of its nearest neighbour."""
    known, filled = domains != EMPTY, domains.copy()
    filled[~known] = domains[known][(places[~known] @ places[known].T).argmax(1)]
    return filled


def _novelty(places: np.ndarray, domains: np.ndarray, count: int) -> np.ndarray:
    """For each candidate, from 0 in a seen cell to 1 where no neighbour in its domain has a label."""
    novelty = np.ones(len(places) - count, np.float32)
    for domain in np.intersect1d(domains[:count], domains[count:]):
        members = np.flatnonzero(domains == domain)
        is_labelled = members < count
        # Where labels are scarce, it takes more neighbours to meet one even in a seen cell.
        wanted = min(max(_NEIGHBOURS, round(3 / is_labelled.mean())), len(members) // 2)
        likeness = places[members] @ places[members].T
        np.fill_diagonal(likeness, -np.inf)
        nearest = np.argpartition(-likeness, wanted - 1, 1)[:, :wanted]
        # The neighbours' neighbours count too, or chance would make some images of seen cells look new.
        company = is_labelled[nearest].mean(1)
        company = (company + company[nearest].mean(1)) / 2
        usual = company[is_labelled].mean() + 1e-6
        novelty[members[~is_labelled] - count] = 1 - company[~is_labelled] / usual
    return (novelty / max(novelty.max(), 0.01)).clip(0.01)


def _sway(labelled: np.ndarray, candidates: np.ndarray, seen_cells: int) -> np.ndarray:
    """From 0 to 1, how far labelling candidate j would move a ridge probe's answer for candidate i."""
    normal = labelled.T @ labelled / len(labelled) + np.eye(labelled.shape[1], dtype=np.float32)
    sway = candidates @ np.linalg.solve(normal, candidates.T)
    # A new label counts as much as one of the seen cells.
    sway /= sway.diagonal() + seen_cells
    sway /= max(float(np.quantile(sway[:: len(sway) // 200 + 1], 0.98)), 1e-12)
    return sway.clip(0, 1, out=sway)

"""A fit's figures as JSON data, and each factor's verdict in plain words. See docs/fitting.md."""

from collections.abc import Mapping
from typing import Any

from edt_augment.data.table import Table
from edt_augment.fitting.advice import advise
from edt_augment.fitting.content import Content
from edt_augment.fitting.search import Attempt, Search
from edt_augment.fitting.shortcut import LITTLE, SURVIVES

# The figures that only an applied factor has.
MEASURES = ("composition_error", "commutation_error", "leakage", "leakage_by_factor", "reader_accuracy")
POOR_READER, POORLY_EXPLAINED = 0.7, 0.65


def summarise(
    table: Table, searches: Mapping[str, Search], measures: Mapping[str, Mapping[str, Any]]
) -> dict[str, Any]:
    """`measures` has an entry for each factor that is applied."""
    grid = table.occurrences
    summary: dict[str, Any] = {
        "images": len(table.rows),
        "unlabelled": len(table.unlabelled),
        "labels": list(table.labels),
        "cells": {
            "total": grid.size,
            "seen": len(grid.seen),
            "fillable": grid.reach(list(measures), fitted=True).unseen,
        },
        "factors": {
            name: _figures(search, measures.get(name))
            | {"fillable_cells": grid.reach([name], fitted=True).unseen if name in measures else 0}
            | dict.fromkeys(MEASURES)
            | dict(measures.get(name, {}))
            for name, search in searches.items()
        },
        "notes": list(table.notes),
    }
    chosen = [search.chosen for search in searches.values() if search.chosen]
    return summary | advise(table, chosen, summary["factors"])


def _figures(search: Search, measures: Mapping[str, Any] | None) -> dict[str, Any]:
    applied = measures is not None
    factor, best = search.evidence.factor, search.best
    family, detail = (best.family, best.detail) if best and applied else (None, None)
    return {
        "kind": factor.kind,
        "values": list(factor.values),
        "applied": applied,
        "family": family and "+".join(part.name for part in sorted(family.parts, key=lambda part: part.cost)),
        "form": family and family.form,
        "shortcut_left": search.traces.shortcut_left,
        "class_kept": search.traces.class_kept,
        "exact_pairs": search.evidence.exact,
        "held_out": search.held_out is not None,
        "metric": search.judge.metric,
        "error": best and max(best.score.value, 0.0),
        "baseline_error": max(search.judge.baseline.value, 0.0),
        "detail_error": detail and detail.error,
        "detail_baseline_error": detail and detail.baseline,
        "tried": [{"form": a.family.form, "error": max(a.score.value, 0.0)} for a in search.attempts],
        "verdict": _verdict(search, best, measures) if best and measures else _refusal(search),
    }


def _refusal(search: Search) -> str:
    if not search.changes_images:
        return (
            "Not applied: its values look alike, as far as these images can tell. Check the column, or add "
            "images; if the same things were photographed at several values, name them with --pair-by."
        )
    if search.content is Content.UNLIKE:
        return (
            "Not applied: its values show different scenes, so a change of colour cannot be told from "
            "content. Add a label to match images on, or name the same things with --pair-by."
        )
    if any(attempt.score.erases for attempt in search.attempts):
        return "Not applied: what matches its colours wipes out the subject, and nothing else explains it."
    if not search.attempts:
        return "Not applied: the chosen family does not suit these images. Leave out --family."
    return "Not applied: nothing that was tried explains how it changes an image better than doing nothing."


def _verdict(search: Search, best: Attempt, measures: Mapping[str, Any]) -> str:
    left, kept = search.traces.shortcut_left, search.traces.class_kept
    shows_source, loses_class = left is not None and left > LITTLE, kept is not None and kept < SURVIVES
    sentences = [f"Applied: {best.family.form}."]
    if left is not None:
        meaning = ": generated images still show their source" * shows_source
        sentences.append(f"It leaves {left:.0%} of the shortcut{meaning}.")
    explained = [] if best.detail and best.detail.alone else [(1 - search.unexplained, "the change")]
    if best.detail:
        explained.append((1 - best.detail.error / best.detail.baseline, "the change of detail"))
    # Without pairs, the judge sees little but colour, and would flatter what the probe sees through.
    if search.evidence.exact or not shows_source:
        shares = " and ".join(f"{share:.0%} of {what}" for share, what in explained)
        own_images = "the images it was fitted on, as none could be spared"
        sentences.append(f"It explains {shares} in {'held-out images' if search.held_out else own_images}.")
    if any(part.redraws for part in best.family.parts):
        sentences.append("The file can redraw the training images, so share it as you would share them.")
    if loses_class:
        sentences.append(f"Only {kept:.0%} of what tells the classes and other factors apart survives it.")
    if explained[0][0] < POORLY_EXPLAINED or loses_class:
        sentences.append("Look at the pictures before you rely on it.")
    if search.content is Content.IN_OTHER_SHARES:
        sentences.append("Its values also show things in different amounts, which is left as it is.")
    if (accuracy := measures["reader_accuracy"]) < POOR_READER:
        sentences.append(
            f"Only {accuracy:.0%} of new images are read rightly, so give the transform their values."
        )
    return " ".join(sentences)

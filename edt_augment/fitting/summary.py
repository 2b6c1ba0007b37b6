"""A fit's figures as JSON data, and each factor's verdict in plain words. See docs/fitting.md."""

from collections.abc import Mapping
from typing import Any

from edt_augment.data.table import Table
from edt_augment.fitting.advice import advise
from edt_augment.fitting.content import Content
from edt_augment.fitting.ladder import Ladder
from edt_augment.fitting.shortcut import LITTLE, SURVIVES

# The figures that only an applied factor has.
MEASURES = ("composition_error", "commutation_error", "leakage", "leakage_by_factor", "reader_accuracy")
POOR_READER = 0.7


def summarise(
    table: Table, ladders: Mapping[str, Ladder], measures: Mapping[str, Mapping[str, Any]]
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
            name: _search(ladder, measures.get(name))
            | {"fillable_cells": grid.reach([name], fitted=True).unseen if name in measures else 0}
            | dict.fromkeys(MEASURES)
            | dict(measures.get(name, {}))
            for name, ladder in ladders.items()
        },
        "notes": list(table.notes),
    }
    chosen = [ladder.chosen for ladder in ladders.values() if ladder.chosen]
    return summary | advise(table, chosen, summary["factors"])


def _search(ladder: Ladder, measures: Mapping[str, Any] | None) -> dict[str, Any]:
    applied = measures is not None
    factor, best = ladder.evidence.factor, ladder.best
    family = best.family if best and applied else None
    return {
        "kind": factor.kind,
        "values": list(factor.values),
        "applied": applied,
        "family": family and "+".join(part.name for part in sorted(family.parts, key=lambda part: part.cost)),
        "form": family and family.form,
        "shortcut_left": ladder.traces.shortcut_left,
        "class_kept": ladder.traces.class_kept,
        "exact_pairs": ladder.evidence.exact,
        "held_out": ladder.held_out is not None,
        "metric": ladder.judge.metric,
        "error": best and max(best.score.value, 0.0),
        "baseline_error": max(ladder.judge.baseline.value, 0.0),
        "detail_error": ladder.finish and ladder.finish.error,
        "detail_baseline_error": ladder.finish and ladder.finish.baseline,
        "tried": [{"form": a.family.form, "error": max(a.score.value, 0.0)} for a in ladder.attempts],
        "verdict": _verdict(ladder, measures),
    }


def _verdict(ladder: Ladder, measures: Mapping[str, Any] | None) -> str:
    if not ladder.changes_images:
        return (
            "Not applied: its values look alike, as far as these images can tell. Check the column, or add "
            "images; if the same things were photographed at several values, name them with --pair-by."
        )
    if ladder.content is Content.UNLIKE:
        return (
            "Not applied: its values show different scenes, so a change of colour cannot be told from "
            "content. Add a label to match images on, or name the same things with --pair-by."
        )
    if not measures and any(attempt.score.erases for attempt in ladder.attempts):
        return "Not applied: what matches its colours wipes out the subject, and nothing else explains it."
    if not (measures and ladder.best):
        return (
            "Not applied: nothing that was tried explains how it changes an image better than doing nothing."
        )
    left, kept = ladder.traces.shortcut_left, ladder.traces.class_kept
    data = "held-out images" if ladder.held_out else "the images it was fitted on, as none could be spared"
    explained, shows_source = 1 - ladder.unexplained(), left is not None and left > LITTLE
    sentences = [f"Applied: {ladder.best.family.form}."]
    if left is not None:
        sentences.append(
            f"It leaves {left:.0%} of the shortcut"
            + ": generated images still show their source" * shows_source
            + "."
        )
    # Without pairs, the judge sees little but colour, and would flatter what the probe sees through.
    shares = [f"{explained:.0%} of the change"]
    if finish := ladder.finish:
        detail = 1 - finish.error / finish.baseline
        shares.append(f"{detail:.0%} of the change of detail")
        explained, shares = (detail, shares[1:]) if len(finish.family.parts) == 1 else (explained, shares)
    if ladder.evidence.exact or not shows_source:
        sentences.append(f"It explains {' and '.join(shares)} in {data}.")
    if kept is not None and kept < SURVIVES:
        sentences.append(f"Only {kept:.0%} of what tells the classes and other factors apart survives it.")
    if explained < 0.65 or (kept is not None and kept < SURVIVES):
        sentences.append("Look at the pictures before you rely on it.")
    if ladder.content is Content.IN_OTHER_SHARES:
        sentences.append("Its values also show things in different amounts, which is left as it is.")
    if (accuracy := measures["reader_accuracy"]) < POOR_READER:
        sentences.append(
            f"Only {accuracy:.0%} of new images are read rightly, so give the transform their values."
        )
    return " ".join(sentences)

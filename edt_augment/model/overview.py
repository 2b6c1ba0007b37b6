"""An augmenter's factors as a table, which a notebook shows and the fit report starts with."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

from edt_augment.algebra import Grid

HEADINGS = "Factor", "Role", "Values", "Action", "Shortcut left", "Error", "Doing nothing"


def overview_html(
    grid: Grid, labels: Sequence[str], forms: Mapping[str, str], summary: Mapping[str, Any]
) -> str:
    """A fragment with all text escaped, and no picture or script. `forms` are keyed by learned factor."""
    rows = []
    for factor in grid.factors:
        figures = summary.get("factors", {}).get(factor.name, {})
        errors = map(figures.get, ("error", "baseline_error"))
        left = figures.get("shortcut_left")
        cells = [
            "label" if factor.name in labels else "domain",
            f"{len(factor):,}{' bins' * bool(factor.scale)}, {factor.kind}",
            forms.get(factor.name, "not applied" if figures else "kept as it is"),
            "\N{EN DASH}" if left is None else f"{left:.0%}",
            *("\N{EN DASH}" if error is None else f"{error:.4f}" for error in errors),
        ]
        hint = escape(figures.get("verdict", ""))
        rows.append(f'<tr title="{hint}">{_tags("th", [factor.name])}{_tags("td", cells)}</tr>')
    missing = grid.size - len(grid.seen)
    filled = f"It can fill {grid.reach(list(forms), fitted=True).unseen:,} of {missing:,} missing cells."
    headline = f"This augmenter changes {', '.join(forms) or 'nothing'}. "
    headline += filled if missing else "No cell is missing."
    return (
        f'<div><p class="verdict">{escape(headline)}</p><div class="scroll"><table class="list">'
        f"<thead><tr>{_tags('th', HEADINGS)}</tr></thead><tbody>{''.join(rows)}</tbody></table></div></div>"
    )


def _tags(name: str, texts: Iterable[str]) -> str:
    return "".join(f"<{name}>{escape(text)}</{name}>" for text in texts)

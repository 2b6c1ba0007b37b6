"""edt-audit: which cells are missing, and can they be filled?"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edt_augment.commands import shell
from edt_augment.commands.outputs import claim

if TYPE_CHECKING:
    from edt_augment.data import ImageSource

PageOption = Annotated[
    Path | None, typer.Option("--out", "--html", metavar="PAGE.html", help="Also write the audit as a page.")
]


def audit(
    data: shell.DataArgument,
    label: shell.LabelOption = None,
    factor: shell.FactorOption = None,
    pair_by: shell.PairByOption = None,
    split: shell.SplitOption = None,
    ignore: shell.IgnoreOption = None,
    image_column: shell.ImageColumnOption = None,
    root: shell.RootOption = None,
    layout: shell.LayoutOption = None,
    out: PageOption = None,
    json: shell.JsonOption = False,
    force: shell.ForceOption = False,
) -> None:
    """Count the images in each combination of factors, and say which missing ones can be filled."""
    from edt_augment.data import build_table
    from edt_augment.data.audit import Audit
    from edt_augment.data.reading import read_listing
    from edt_augment.reports.audit_views import print_audit, write_audit_page

    if out is not None:
        shell.require_page(out)
    source, columns = read_listing(data, image_column=image_column, root=root, layout=layout, ignore=ignore)
    with claim(out, inputs=[data, source], force=force):
        # An audit changes no image, so it can show the columns to someone who has yet to name the label.
        table = build_table(
            columns, label=label, factors=factor, pair_by=pair_by, split=split, ask_for_label=False
        )
        notes = [*table.notes, *_image_notes(source)]
        del columns
        result = Audit(table)

        if not (table.labels or factor) and len(table.learned) > 1:
            label = ["COLUMN"]
        repeated = {"--label": label, "--factor": factor, "--split": split, "--ignore": ignore}
        single = {"--pair-by": pair_by, "--image-column": image_column, "--root": root, "--layout": layout}
        options = [(flag, value) for flag, values in repeated.items() for value in values or ()]
        options += [(flag, str(value)) for flag, value in single.items() if value is not None]
        command = _fit_command(data, options, table.learned)
        if out is not None:
            write_audit_page(out, result, data.resolve().name, notes, command)
    if json:
        shell.print_json(result.as_json() | {"notes": notes, "command": command})
        return
    print_audit(result, notes, shell.console())
    if out is not None:
        print(shell.printable(f"Wrote {out}"))
    print("\nOnce those images are added, run:" if result.links else "\nNext, run:")
    print(f"  {command}")


def _image_notes(source: "ImageSource | None") -> list[str]:
    """An audit opens no image, but a wrong root is better heard of now."""
    if source is None:
        return ["No column holds image paths. edt-fit needs one."]
    path = source.path(0)
    if path is not None and not source.items.exists(0):
        return [f"The first image, {source.items.name(0)!r}, was not found. edt-fit may need --root."]
    return []


def _fit_command(data: Path, options: list[tuple[str, str]], learned: tuple[str, ...]) -> str:
    from edt_augment.data.paths import safe_name

    name = safe_name(learned[0]) if len(learned) == 1 else "augmenter"
    start = f"./{data}" if str(data).startswith("-") else str(data)
    return shell.command_line(
        ["edt-fit", start, *(word for option in options for word in option), "--out", f"{name}.edt"]
    )


main = shell.as_main(audit)

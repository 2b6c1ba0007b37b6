"""edt-audit: does the data, or a trained model, have the problem? And what does an augmenter's file hold?"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from edt_augment._support.errors import EdtError
from edt_augment._support.locations import hub_address
from edt_augment.commands import checks, looks, shell
from edt_augment.commands.outputs import claim

if TYPE_CHECKING:
    from edt_augment.data import ImageSource

DataArgument = Annotated[
    Path, typer.Argument(help=f"{shell.DATA_HELP} Or an .edt file, to see what it holds.", show_default=False)
]
PageOption = Annotated[
    Path | None, typer.Option("--out", "--html", metavar="PAGE.html", help="Also write the audit as a page.")
]


def audit(
    data: DataArgument,
    label: shell.LabelOption = None,
    factor: shell.FactorOption = None,
    pair_by: shell.PairByOption = None,
    split: shell.SplitOption = None,
    ignore: shell.IgnoreOption = None,
    image_column: shell.ImageColumnOption = None,
    root: shell.RootOption = None,
    layout: shell.LayoutOption = None,
    side_table: shell.TableOption = None,
    discover: shell.DiscoverOption = False,
    save_looks: shell.SaveLooksOption = None,
    encoder: shell.EncoderOption = None,
    budget: checks.BudgetOption = None,
    model: checks.ModelOption = None,
    checkpoint: checks.CheckpointOption = None,
    augmenter: checks.AugmenterOption = None,
    classes: checks.ClassesOption = None,
    size: checks.SizeOption = None,
    mean: checks.MeanOption = None,
    std: checks.StdOption = None,
    device: checks.DeviceOption = "cpu",
    out: PageOption = None,
    json: shell.JsonOption = False,
    force: shell.ForceOption = False,
) -> None:
    """Count the images in each combination of factors, and say which missing ones can be filled.

    With --discover, find the domains from the images. With --model, say whether a trained model leans on the
    domain. With --budget, list the unlabelled images that are most worth labelling.
    """
    from edt_augment.data import build_table
    from edt_augment.data.audit import Audit
    from edt_augment.data.class_folders import class_layout
    from edt_augment.data.reading import read_listing
    from edt_augment.reports.audit_views import print_audit, write_audit_page
    from edt_augment.reports.terminal import Terminal

    if out is not None:
        shell.require_page(out)
    if save_looks is not None and not discover:
        raise EdtError("--save-looks writes what --discover finds. Give both.")
    request = checks.ModelRequest.of(model, checkpoint, augmenter, classes, size, mean, std, device)
    if hub_address(data) or (data.suffix.lower() == ".edt" and not data.is_dir()):
        if request or budget or discover:
            raise EdtError(f"{data.name} is an augmenter. Give the images first, and it as --augmenter.")
        _audit_file(data, out, json, force)
        return

    layout = layout or (class_layout(data, label) if discover and not side_table else None)
    reading: dict[str, Any] = {"image_column": image_column, "root": root, "layout": layout}
    source, columns = read_listing(data, **reading, table=side_table, ignore=ignore)
    with claim(out, save_looks, inputs=[data, side_table, source, checkpoint, augmenter], force=force):
        roles: dict[str, Any] = {"label": label, "factors": factor, "pair_by": pair_by, "split": split}
        found = looks.discovered(source, columns, encoder, device, save_looks, **roles) if discover else None
        if found and found.table is None and not request:
            looks.report_none_found(found, data.resolve().name, out, json)
            return
        if found:
            columns, roles["factors"] = found.columns, found.factors
            roles["label"] = label or found.required_table().labels
        if request:
            checks.audit_model(
                request, source, columns, roles, budget, encoder, data.resolve().name, out, json
            )
            return
        # An audit changes no image, so it can show the columns to someone who has yet to name the label.
        table = found.required_table() if found else build_table(columns, ask_for_label=False, **roles)
        table = looks.with_read_domains(source, table, encoder, device)
        del columns
        picks, pick_notes = checks.picked(source, table, budget, encoder, device)
        notes = [*table.notes, *_image_notes(source), *pick_notes]
        result = Audit(table)

        if not (table.labels or factor) and len(table.learned) > 1:
            label = ["COLUMN"]
        repeated = {"--label": label, "--factor": factor, "--split": split, "--ignore": ignore}
        single = {"--pair-by": pair_by, "--image-column": image_column, "--root": root, "--layout": layout}
        single |= {"--table": side_table, "--encoder": encoder}
        options: list[tuple[str, ...]] = [("--discover",)] if found and found.looks else []
        options += [(flag, value) for flag, values in repeated.items() for value in values or ()]
        options += [(flag, str(value)) for flag, value in single.items() if value is not None]
        command = _fit_command(data, options, table.learned)
        if out is not None:
            sheets = looks.sheets(source, found)
            write_audit_page(out, result, data.resolve().name, notes, command, picks, sheets)
    if json:
        more = {"to_label": picks and picks.entries, "notes": notes, "command": command}
        shell.print_json(result.as_json() | more | {"discovery": found and found.as_json()})
        return
    terminal = Terminal(shell.console())
    print_audit(result, notes, terminal)
    if picks:
        picks.print(terminal)
    elif len(table.unlabelled) and result.missing:
        terminal.say(
            "A few labels in the missing cells help a great deal. --budget 20 lists images to label."
        )
    for path in filter(None, [out, save_looks if found and found.added else None]):
        print(shell.printable(f"Wrote {path}"))
    print("\nOnce those images are added, run:" if result.links else "\nNext, run:")
    print(f"  {command}")


def _audit_file(path: Path, out: Path | None, json: bool, force: bool) -> None:
    from edt_augment.augmenter import load
    from edt_augment.reports import file_views
    from edt_augment.reports.terminal import Terminal

    with claim(out, inputs=[path], force=force):
        augmenter = load(path)
        if out is not None:
            file_views.write_file_page(out, augmenter, path.name)
    if json:
        shell.print_json(file_views.contents(augmenter))
        return
    file_views.print_file(augmenter, Terminal(shell.console()))
    if out is not None:
        print(shell.printable(f"Wrote {out}"))


def _image_notes(source: "ImageSource | None") -> list[str]:
    """An audit opens no image, but a wrong root is better heard of now."""
    if source is None:
        return ["No column holds image paths. edt-fit needs one."]
    notes = list(source.notes)
    # Reading annotations has looked for every image already.
    if not source.annotations and source.path(0) is not None and not source.items.exists(0):
        notes.append(f"The first image, {source.items.name(0)!r}, was not found. edt-fit may need --root.")
    return notes


def _fit_command(data: Path, options: list[tuple[str, ...]], learned: tuple[str, ...]) -> str:
    from edt_augment.data.paths import safe_name

    name = safe_name(learned[0]) if len(learned) == 1 else "augmenter"
    start = f"./{data}" if str(data).startswith("-") else str(data)
    return shell.command_line(
        ["edt-fit", start, *(word for option in options for word in option), "--out", f"{name}.edt"]
    )


main = shell.as_main(audit)

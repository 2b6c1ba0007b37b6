"""edt-audit: does the data, or a trained model, have the problem? And what does an augmenter's file hold?"""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from edt_augment._support.errors import EdtError
from edt_augment._support.locations import hub_address
from edt_augment.commands import model_options, options, shell
from edt_augment.commands.outputs import claim

if TYPE_CHECKING:
    from edt_augment.data import Table
    from edt_augment.reports.view import View

DataArgument = Annotated[
    Path, Argument(help=f"{options.DATA_HELP} Or an .edt file, to see what it holds.", show_default=False)
]
SaveLooksOption = Annotated[
    Path | None, Option(metavar="FILE.csv", help="With --discover, write a manifest with the looks.")
]
BudgetOption = Annotated[
    int | None, Option(min=1, metavar="N", help="List the N unlabelled images most worth labelling.")
]
DeviceOption = Annotated[str, Option(metavar="NAME", help="Where the model or the encoder runs, as in cuda.")]
PageOption = Annotated[
    Path | None, Option("--out", "--html", metavar="PAGE.html", help="Also write the audit as a page.")
]


def audit(
    data: DataArgument,
    label: options.LabelOption = None,
    factor: options.FactorOption = None,
    pair_by: options.PairByOption = None,
    split: options.SplitOption = None,
    ignore: options.IgnoreOption = None,
    image_column: options.ImageColumnOption = None,
    root: options.RootOption = None,
    layout: options.LayoutOption = None,
    table: options.TableOption = None,
    discover: options.DiscoverOption = False,
    save_looks: SaveLooksOption = None,
    encoder: options.EncoderOption = None,
    budget: BudgetOption = None,
    model: model_options.ModelOption = None,
    checkpoint: model_options.CheckpointOption = None,
    augmenter: model_options.AugmenterOption = None,
    classes: model_options.ClassesOption = None,
    size: model_options.SizeOption = None,
    mean: model_options.MeanOption = None,
    std: model_options.StdOption = None,
    device: DeviceOption = "cpu",
    out: PageOption = None,
    json: options.JsonOption = False,
    force: options.ForceOption = False,
) -> None:
    """Count the images in each combination of factors, and say which missing ones can be filled.

    With --discover, find the domains from the images. With --model, say whether a trained model leans on the
    domain. With --budget, list the unlabelled images that are most worth labelling.
    """
    from edt_augment.commands.auditor import Auditor
    from edt_augment.data.class_folders import class_layout
    from edt_augment.data.reading import read_listing

    if out is not None:
        shell.require_page(out)
    if save_looks is not None and not discover:
        raise EdtError("--save-looks writes what --discover finds. Give both.")
    feeding = model_options.feeding(classes, size, mean, std)
    for name, value in ({"checkpoint": checkpoint, "augmenter": augmenter} | feeding).items():
        if value is not None and model is None:
            raise EdtError(f"--{name} is for checking a model. Name that too, as in --model resnet18.")
    if hub_address(data) or (data.suffix.lower() == ".edt" and not data.is_dir()):
        if model or budget or discover:
            raise EdtError(f"{data.name} is an augmenter. Give the images first, and it as --augmenter.")
        from edt_augment.augmenter import load
        from edt_augment.reports.file_views import FileView

        with claim(out, inputs=[data], force=force):
            _present(FileView(data.name, load(data)), out, json)
        return

    layout = layout or (class_layout(data, label) if discover and not table else None)
    reading: dict[str, Any] = {"image_column": image_column, "root": root, "layout": layout}
    reading |= {"table": table, "ignore": ignore}
    source, columns = read_listing(data, **reading)
    with claim(out, save_looks, inputs=[data, table, source, checkpoint, augmenter], force=force):
        roles = {"label": label, "factors": factor, "pair_by": pair_by, "split": split}
        auditor = Auditor(data.resolve().name, source, columns, roles, encoder, device, budget)
        if discover:
            auditor.discover(save_looks)
        found = auditor.found
        if model is not None:
            view = auditor.audit_model(model, checkpoint, augmenter, feeding)
        else:
            given: dict[str, Any] = {"label": label, "factor": factor, "split": split, "pair_by": pair_by}
            given |= reading | {"encoder": encoder, "discover": bool(found and found.looks)}
            view = auditor.audit_data(partial(_fit_command, data, given))
        _present(view, out, json, save_looks if found and found.added else None)


def _present(view: "View", page: Path | None, json: bool, saved: Path | None = None) -> None:
    from edt_augment.reports.pages import write_page
    from edt_augment.reports.terminal import Terminal

    if page is not None:
        write_page(page, view.html())
    if json:
        shell.print_json(view.as_json())
        return
    view.show(terminal := Terminal(shell.console()))
    for path in filter(None, [page, saved]):
        terminal.say(f"Wrote {path}")
    if view.next_step:
        print(f"\n{view.next_step}")


def _fit_command(data: Path, given: dict[str, Any], table: "Table") -> str:
    """`given` are the options that edt-fit shares, by their parameters' names."""
    from edt_augment.data.paths import safe_name

    if not (table.labels or given["factor"]) and len(table.learned) > 1:
        given = given | {"label": "COLUMN"}
    words = ["edt-fit", f"./{data}" if str(data).startswith("-") else data]
    for name, values in given.items():
        flag = f"--{name.replace('_', '-')}"
        for value in filter(None, values if isinstance(values, list) else [values]):
            words += [flag] if value is True else [flag, value]
    name = safe_name(table.learned[0]) if len(table.learned) == 1 else "augmenter"
    return shell.command_line([*words, "--out", f"{name}.edt"])


main = shell.as_main(audit)

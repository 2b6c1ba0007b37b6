"""edt-fit: learn how each factor changes an image."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from edt_augment._support.errors import EdtError
from edt_augment._support.processes import launched_as_main
from edt_augment.commands import options, shell
from edt_augment.commands.outputs import claim
from edt_augment.reports.wording import printable


def fit(
    data: Annotated[Path | None, typer.Argument(help=options.DATA_HELP, show_default=False)] = None,
    out: Annotated[
        Path,
        typer.Option(metavar="FILE", help="The augmenter to write. Its report goes beside it, as FILE.html."),
    ] = Path("augmenter.edt"),
    label: options.LabelOption = None,
    factor: options.FactorOption = None,
    pair_by: options.PairByOption = None,
    split: options.SplitOption = None,
    ignore: options.IgnoreOption = None,
    image_column: options.ImageColumnOption = None,
    root: options.RootOption = None,
    layout: options.LayoutOption = None,
    side_table: options.TableOption = None,
    discover: options.DiscoverOption = False,
    encoder: options.EncoderOption = None,
    family: Annotated[
        str, typer.Option(metavar="NAME", help="auto, colour, gain, warp, look, detail, drawing or unet.")
    ] = "auto",
    unet: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="A U-Net setting, such as steps=5000. Repeatable."),
    ] = None,
    seed: Annotated[
        int, typer.Option(min=0, max=2**32 - 1, metavar="N", help="On a CPU, one seed gives one result.")
    ] = 0,
    device: Annotated[str, typer.Option(metavar="NAME", help="Where networks train, such as cuda.")] = "cpu",
    demo: Annotated[
        bool, typer.Option("--demo", help="Fit the built-in coloured shapes in place of DATA.")
    ] = False,
    json: options.JsonOption = False,
    force: options.ForceOption = False,
) -> None:
    """Learn how each factor changes an image, and save the result for your training pipeline."""
    if demo == (data is not None):
        raise EdtError(
            "Give either a manifest or folder, as in `edt-fit train.csv --label digit`, or --demo."
        )
    page, checkpoints = Path(f"{out}.html"), Path(f"{out}.checkpoints")

    from edt_augment.data import build_table, open_images, read_data
    from edt_augment.data.class_folders import class_layout

    if data is None:
        from edt_augment.demo import demo_data

        images, columns = demo_data()
        source, label = open_images(images), label or ["shape"]
    else:
        layout = layout or (class_layout(data, label) if discover and not side_table else None)
        source, columns = read_data(
            data, image_column=image_column, root=root, layout=layout, ignore=ignore, table=side_table
        )
    with claim(out, page, inputs=[data, source], force=force):
        roles: dict[str, Any] = {"label": label, "factors": factor, "pair_by": pair_by, "split": split}
        table = None if discover else build_table(columns, **roles)

        from edt_augment.discovery.column import discover_in
        from edt_augment.discovery.encoder import Encoder
        from edt_augment.discovery.reading import read_domains
        from edt_augment.fitting.context import FitContext
        from edt_augment.fitting.fit import fit_table, usable_device
        from edt_augment.fitting.unet.checkpoints import remove_checkpoints
        from edt_augment.reports.fit_page import write_fit_page

        settings = {"processes": "all"} | {
            key: value for key, _, value in (item.partition("=") for item in unet or ())
        }
        with shell.progress_bars() as progress:
            context = FitContext(seed, usable_device(device), progress, checkpoints, settings)
            how: dict[str, Any] = {"encoder": Encoder(encoder, context.device), "seed": seed}
            table = table or discover_in(source, columns, progress=progress, **roles, **how).required_table()
            table = read_domains(source, table.real(), progress=progress, **how)
            result = fit_table(source, table, family=family, context=context)
        if not launched_as_main():
            return
        result.augmenter.save(out)
        remove_checkpoints(checkpoints)
        write_fit_page(page, result.augmenter, source, table, result.held_out)
    # The source's notes hold file names, so they are shown and not stored.
    summary = result.augmenter.summary | {"notes": [*source.notes, *result.augmenter.summary["notes"]]}
    if json:
        shell.print_json(summary | {"out": str(out), "report": str(page)})
    else:
        _print_summary(summary)
        print(printable(f"Wrote {out}, and its pictures in {page}."))
        for step in summary["next"]:
            shell.console().print(printable(step))


def _print_summary(summary: Mapping[str, Any]) -> None:
    from rich import box
    from rich.table import Table

    rows = {
        "shortcut left": ("shortcut_left", "{:.0%}"),
        "class kept": ("class_kept", "{:.0%}"),
        "family": ("family", "{}"),
        "error": ("error", "{:.4f}"),
        "error of doing nothing": ("baseline_error", "{:.4f}"),
        "measured as": ("metric", "{}"),
        "composition error": ("composition_error", "{:.4f}"),
        "commutation error": ("commutation_error", "{:.4f}"),
        "leakage": ("leakage", "{:.1%}"),
        "reader's accuracy": ("reader_accuracy", "{:.1%}"),
        "cells that it fills": ("fillable_cells", "{:,}"),
    }
    terminal, cells = shell.console(), summary["cells"]
    for name, figures in summary["factors"].items():
        table = Table(printable(name), "", box=box.SIMPLE_HEAD, show_edge=False)
        for title, (key, style) in rows.items():
            if figures[key] is not None:
                table.add_row(title, style.format(figures[key]))
        terminal.print(table)
        terminal.print(printable(figures["verdict"]), end="\n\n")
    for note in summary["notes"]:
        terminal.print(printable(note))
    missing = cells["total"] - cells["seen"]
    terminal.print(f"{cells['fillable']:,} of the {missing:,} unseen cells can now be filled.")


main = shell.as_main(fit)

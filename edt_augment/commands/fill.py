"""edt-fill: write the missing cells as files, in the format that it read."""

import shutil
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from edt_augment._support.errors import EdtError
from edt_augment.commands import options, shell
from edt_augment.commands.outputs import claim, holds_input, require_new
from edt_augment.reports.wording import counted

if TYPE_CHECKING:
    from edt_augment.filled.outputs.manifest import ManifestOutput


class FileFormat(StrEnum):
    png = "png"
    jpg = "jpg"


def fill(
    data: options.DataArgument,
    augmenter: options.AugmenterArgument,
    out: Annotated[
        Path, typer.Option(metavar="FOLDER", help="Where the filled set goes, in the format of DATA.")
    ],
    per_cell: Annotated[
        int | None,
        typer.Option(min=1, help="Images for each missing cell; by default, a seen cell's median."),
    ] = None,
    max_images: Annotated[
        int, typer.Option(min=1, help="The most to generate. Cells get fewer images, and then are sampled.")
    ] = 100_000,
    file_format: Annotated[
        FileFormat, typer.Option("--format", help="Images with other than 1 or 3 channels are TIFF.")
    ] = FileFormat.png,
    workers: options.WorkersOption = None,
    seed: Annotated[int, typer.Option(help="Chooses the source images and the random outcomes.")] = 0,
    split: options.SplitOption = None,
    ignore: options.IgnoreOption = None,
    image_column: options.ImageColumnOption = None,
    root: options.RootOption = None,
    layout: options.LayoutOption = None,
    table: options.TableOption = None,
    json: options.JsonOption = False,
    force: options.ForceOption = False,
) -> None:
    """Write the missing cells as files, in the format of DATA. If it is stopped, run it again to go on."""
    from edt_augment.data import read_data
    from edt_augment.data.folders import listed_manifests

    shell.require_data(data, "edt-fill")
    source, columns = read_data(
        data, image_column=image_column, root=root, layout=layout, table=table, ignore=ignore
    )
    # Without a manifest or annotations to list them, every image in a folder belongs to the set.
    is_tree = layout is not None or (data.is_dir() and not (source.annotations or listed_manifests(data)))
    if is_tree and out.resolve().is_relative_to(data.resolve()):
        raise EdtError(
            f"{str(out)!r} lies inside {str(data)!r}, where its images would pass for real ones. Move it."
        )

    from edt_augment._support.tasks import Workers
    from edt_augment.augmenter import load
    from edt_augment.filled.filler import Filler
    from edt_augment.filled.generating import write_images
    from edt_augment.filled.outputs import output_for
    from edt_augment.filled.plan import FillPlan
    from edt_augment.filled.tables import table_for

    kind, inputs = output_for(source), (data, augmenter, source)
    # The index may exist if it is this run's own, which only the plan can tell.
    with claim(out / kind.index, inputs=inputs, force=True), shell.progress_bars() as bars:
        team, loaded = Workers(workers, bars), load(augmenter)
        filler = Filler(loaded, table_for(loaded, source, columns, split))
        source.check(team.progress)
        plan = FillPlan(
            filler, source, out, per_cell=per_cell, most_images=max_images, file_format=file_format, seed=seed
        )
        output = kind(plan, columns)
        if (replaced := output.replaced()) and not force:
            require_new(replaced[0])
        written = write_images(output, team)
        if not team.processes.is_main:
            return
        output.finish()
        for folder in plan.older_folders() if force else ():
            if not holds_input(list(folder.rglob("*")), inputs):
                shutil.rmtree(folder)
    summary = _summary(output, written)
    shell.print_json(summary) if json else _print_summary(summary)


def _summary(output: "ManifestOutput", written: int) -> dict[str, Any]:
    plan = output.plan
    filler, reach = plan.filler, plan.filler.reach
    notes = [*plan.source.notes, *filler.table.notes, *output.notes]
    if filler.table.tags and plan.cells:
        notes.append("An image counts in the cell of each of its classes, so some cells got more.")
    if plan.bounded:
        notes.append("--max-images cut this short. Raise it, or use FilledDataset, which needs no files.")
    return {
        "manifest": str(plan.out / output.index),
        "real_images": len(plan.real_rows),
        "generated_images": len(plan.sources),
        "files_kept": len(plan) - written,
        "per_cell": plan.per_cell,
        "cells": {
            "filled": len(plan.cells),
            "fillable": reach.unseen,
            "unreachable": filler.grid.size - reach.size,
        },
        "notes": notes,
    }


def _print_summary(summary: dict[str, Any]) -> None:
    cells = summary["cells"]
    lines = [
        f"Filled {cells['filled']:,} of {counted(cells['fillable'] + cells['unreachable'], 'missing cell')}"
        + (f" with {counted(summary['per_cell'], 'image')} each." if cells["filled"] else ".")
    ]
    if cells["unreachable"]:
        lines.append(
            f"{counted(cells['unreachable'], 'cell')} would take a change that the augmenter has not learned."
        )
    if summary["files_kept"]:
        lines.append(f"Kept {counted(summary['files_kept'], 'file')} from an earlier run.")
    lines += summary["notes"]
    lines.append(
        f"Wrote {summary['manifest']}: {summary['real_images']:,} real and "
        f"{summary['generated_images']:,} generated images."
    )
    shell.print_lines(lines)


main = shell.as_main(fill)

if __name__ == "__main__":
    main()

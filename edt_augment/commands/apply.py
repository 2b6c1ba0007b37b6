"""edt-apply: bring image files to given values."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from edt_augment._support.errors import EdtError, listing
from edt_augment._support.progress import Progress
from edt_augment.commands import options, shell
from edt_augment.commands.outputs import claim, holds_input, require_new
from edt_augment.reports.wording import counted

if TYPE_CHECKING:
    from edt_augment.augmenter import Augmenter
    from edt_augment.converting.conversion import Conversion, Outcome

_FAILURES_SHOWN = 10


def apply(
    data: Annotated[
        Path, typer.Argument(help="A folder of images, a manifest, or one image.", show_default=False)
    ],
    augmenter: options.AugmenterArgument,
    to: Annotated[
        list[str], typer.Option(metavar="FACTOR=VALUE", help="The value that every image gets. Repeatable.")
    ],
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Where the images go, under their own names.")],
    from_: Annotated[
        list[str] | None,
        typer.Option(
            "--from",
            metavar="FACTOR=VALUE",
            help="The value that every image has. By default it comes from the manifest, or is read from the "
            "image. Repeatable.",
        ),
    ] = None,
    workers: options.WorkersOption = None,
    ignore: options.IgnoreOption = None,
    image_column: options.ImageColumnOption = None,
    root: options.RootOption = None,
    layout: options.LayoutOption = None,
    table: options.TableOption = None,
    json: options.JsonOption = False,
    force: options.ForceOption = False,
) -> None:
    """Bring images to given values, keeping their tree, names, sizes and formats.

    If it is stopped, run it again to go on.
    """
    from edt_augment.converting.inventory import take_inventory

    shell.require_data(data, "edt-apply")
    if data.is_dir() and out.resolve().is_relative_to(data.resolve()):
        raise EdtError(
            f"{str(out)!r} is or lies in {str(data)!r}, where the results would pass for originals. "
            "Give --out a folder beside it."
        )
    inventory = take_inventory(
        data, image_column=image_column, root=root, layout=layout, table=table, ignore=ignore
    )

    from PIL.Image import DecompressionBombWarning

    from edt_augment._support.tasks import Workers
    from edt_augment.augmenter import load
    from edt_augment.converting.conversion import Conversion
    from edt_augment.converting.record import RECORD

    # The library has its own limit.
    warnings.simplefilter("ignore", DecompressionBombWarning)
    loaded = load(augmenter)
    target, given = _codes(loaded, "--to", to), _codes(loaded, "--from", from_ or [])
    has_manifest = inventory.columns and layout is None and inventory.source.annotations is None
    manifest = out / "manifest.csv" if has_manifest else None
    with (
        claim(out / RECORD, manifest, inputs=[data, augmenter, inventory.source], force=True),
        shell.progress_bars() as bars,
    ):
        team = Workers(workers, bars)
        processes = team.processes
        conversion = Conversion(loaded, inventory, target, given, out, processes.rank)
        earlier = processes.from_main(
            _earlier(conversion, manifest, force, team.progress) if processes.is_main else {}
        )
        results = team.run(conversion.write, conversion.tasks(earlier))
        if not processes.is_main:
            return
        outcomes = earlier | {image: outcome for part in results for image, outcome in part.items()}
        if manifest:
            conversion.write_manifest(manifest, outcomes)
        conversion.finish()
    summary = _summary(conversion, outcomes, earlier, manifest)
    shell.print_json(summary) if json else _print_summary(summary)
    if failed := len(summary["failed"]):
        raise EdtError(
            f"{failed:,} of {counted(len(inventory), 'image')} failed: "
            f"{listing((entry['file'] for entry in summary['failed']), 3)}. Mend that, and run this again."
        )


def _codes(augmenter: "Augmenter", option: str, pairs: list[str]) -> dict[int, int]:
    codes = {}
    for pair in pairs:
        name, _, value = pair.partition("=")
        if not value:
            factors = [factor for factor in augmenter.factors if factor.name in augmenter.learned]
            example = f", as in {factors[0].name}={factors[0].values[0]}" if factors else ""
            raise EdtError(f"{option} takes FACTOR=VALUE{example}, not {pair!r}.")
        axis = augmenter.learned_axis(name.strip())
        if axis in codes:
            raise EdtError(f"{option} gives {name!r} twice. Give it one value.")
        codes[axis] = augmenter.factors[axis].exact_code(value, target=option == "--to")
    return codes


def _earlier(
    conversion: "Conversion", manifest: Path | None, force: bool, progress: Progress
) -> dict[int, "Outcome"]:
    """The images that need no work. Raise, before anything is written, if a file is in the way of another."""
    from edt_augment.data import open_images

    existing, inventory = conversion.existing(), conversion.inventory
    if existing and inventory.folder is not None:
        originals = open_images([inventory.file(image) for image in range(len(inventory))])
        if holds_input([*map(conversion.path, existing)], [originals, inventory.source]):
            raise EdtError(
                f"Results in {str(conversion.out)!r} would replace originals. Choose another --out."
            )
    earlier = {}
    for done, image in enumerate(existing, 1):
        progress("Checking earlier results", done, len(existing))
        if (outcome := conversion.earlier(image)) is not None:
            earlier[image] = outcome
        elif not force:
            raise EdtError(
                f"{str(conversion.path(image))!r} already exists, and is not the result for this image and "
                "these options. Choose another --out, or pass --force to overwrite it."
            )
    if manifest and not force and not conversion.wrote_manifest(manifest):
        require_new(manifest)
    return earlier


def _summary(
    conversion: "Conversion",
    outcomes: Mapping[int, "Outcome"],
    earlier: Mapping[int, "Outcome"],
    manifest: Path | None,
) -> dict[str, Any]:
    inventory, factors = conversion.inventory, conversion.augmenter.factors
    named = [(name, outcomes[image]) for image, name in enumerate(inventory.names)]
    notes = list(inventory.source.notes)
    if inventory.source.annotations is not None:
        moved = not conversion.augmenter.applier.arrays.warps.isdisjoint(conversion.target)
        notes.append(
            "Labels and masks are not copied"
            + (", and no longer fit: this action moves pixels." if moved else ". Use the originals'.")
        )
    return {
        "out": str(conversion.out),
        "manifest": manifest and str(manifest),
        "to": {factors[axis].name: factors[axis].value(code) for axis, code in conversion.target.items()},
        "images": len(named),
        "changed": sum(outcome.changed for _, outcome in named),
        "already_there": sum(not any(outcome) for _, outcome in named),
        "unread": {
            factors[axis].name: [name for name, outcome in named if outcome.unread >> axis & 1]
            for axis in conversion.target
        },
        "failed": [{"file": name, "reason": outcome.failure} for name, outcome in named if outcome.failure],
        "files_kept": sum(not outcome.failure for outcome in earlier.values()),
        "notes": notes,
    }


def _print_summary(summary: dict[str, Any]) -> None:
    values, failed = ", ".join(f"{name}={value}" for name, value in summary["to"].items()), summary["failed"]
    lines = [f"Changed {summary['changed']:,} of {counted(summary['images'], 'image')} to {values}."]
    if summary["already_there"]:
        lines.append(f"Copied {counted(summary['already_there'], 'image')} that needed no change.")
    for name, files in summary["unread"].items():
        if files:
            fate = "were copied unchanged" if len(summary["to"]) == 1 else f"keep their {name}"
            lines.append(
                f"Could not read the {name} of {counted(len(files), 'image')}: {listing(files, 3)}. "
                f"Such images {fate}. If you know the value, give a manifest or --from {name}=VALUE."
            )
    lines += [f"Failed: {entry['file']!r}. {entry['reason']}" for entry in failed[:_FAILURES_SHOWN]]
    if len(failed) > _FAILURES_SHOWN:
        lines.append(f"{len(failed) - _FAILURES_SHOWN:,} more failed. --json lists them all.")
    if summary["files_kept"]:
        lines.append(f"Kept {counted(summary['files_kept'], 'file')} from an earlier run.")
    lines += summary["notes"]
    listed = ", with manifest.csv" * bool(summary["manifest"])
    lines.append(f"{summary['out']} holds {counted(summary['images'] - len(failed), 'result')}{listed}.")
    shell.print_lines(lines)


main = shell.as_main(apply)

if __name__ == "__main__":
    main()

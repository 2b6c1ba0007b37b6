"""What edt-audit does about domains that the table lacks. Torch is imported only where images are opened."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edt_augment._support.errors import EdtError
from edt_augment.commands import shell

if TYPE_CHECKING:
    from edt_augment.data import ImageSource, Table
    from edt_augment.discovery.column import Discovery
    from edt_augment.discovery.encoder import Encoder
    from edt_augment.reports.look_sheets import PictureSheet


def discovered(
    source: "ImageSource | None",
    columns: Any,
    encoder: str | None,
    device: str,
    save: Path | None,
    **roles: Any,
) -> "Discovery":
    """`discover_in` with these `roles`. What it finds is written to `save`, which the caller has claimed."""
    from edt_augment.discovery.column import discover_in
    from edt_augment.discovery.saving import require_savable, save_looks

    if save is not None:
        require_savable(save, source)
    with shell.progress_bars() as progress:
        found = discover_in(source, columns, encoder=_loaded(encoder, device), progress=progress, **roles)
    if save is not None and source is not None:
        if found.added:
            save_looks(save, source, found)
        else:
            print(shell.printable(f"There is no new column, so {save} was not written."), file=sys.stderr)
    return found


def with_read_domains(
    source: "ImageSource | None", table: "Table", encoder: str | None, device: str
) -> "Table":
    """`read_domains`, but a table whose images cannot be opened is still audited."""
    axes = [table.grid.axis(name) for name in table.learned]
    if source is None or (table.incomplete.codes[:, axes] >= 0).all():
        return table
    from edt_augment.discovery.reading import read_domains

    loaded = _loaded(encoder, device)
    try:
        with shell.progress_bars() as progress:
            return read_domains(source, table, encoder=loaded, progress=progress)
    except EdtError as error:
        return replace(table, notes=(*table.notes, f"The empty domains were not read. {error}"))


def _loaded(encoder: str | None, device: str) -> "Encoder":
    from edt_augment.discovery.encoder import Encoder
    from edt_augment.fitting import usable_device

    return Encoder(encoder, usable_device(device))


def sheets(source: "ImageSource | None", found: "Discovery | None") -> "list[PictureSheet]":
    if source is None or found is None:
        return []
    from edt_augment.reports.look_sheets import look_sheets

    return look_sheets(source, found)


def report_none_found(found: "Discovery", name: str, page: Path | None, as_json: bool) -> None:
    """The whole audit of data that has no domain, named or found."""
    from edt_augment.reports.look_sheets import write_none_found_page

    if page is not None:
        write_none_found_page(page, name, found.notes[0])
    if as_json:
        shell.print_json({"discovery": found.as_json(), "notes": found.notes, "command": None})
        return
    lines = [*found.notes, *[f"Wrote {page}"] * (page is not None), ""]
    lines.append("So there is no domain to fit. If you know of one, add its column for a hundred images.")
    print(*map(shell.printable, lines), sep="\n")

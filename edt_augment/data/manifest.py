"""Manifest files as polars frames. Text stays as it was typed: `007` is not 7, and `NA` is not missing."""

import csv
import io
from collections import Counter
from itertools import islice
from pathlib import Path

import charset_normalizer
import polars as pl

from edt_augment import limits
from edt_augment.data.files import is_image_name
from edt_augment.errors import EdtError

_SEPARATORS = ",\t;|"
_SNIFFED_ROWS = 200
_SNIFFED_CHARACTERS = 2**18
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_manifest(path: Path) -> pl.DataFrame:
    """One row per image, without blank rows and columns. Every column but lists and records is text."""
    suffix = path.suffix.lower()
    if suffix not in (".parquet", ".arrow"):
        fix = "Use Parquet, or a sample of the rows."
        limits.require_at_most(limits.MAX_MANIFEST_BYTES, path.stat().st_size, path.name, "bytes", fix)
    try:
        frame = _READERS.get(suffix, _read_delimited)(path)
    except (pl.exceptions.PolarsError, csv.Error) as error:
        raise EdtError(f"{path.name} cannot be read as a table: {str(error).splitlines()[0]}") from error
    if frame.is_empty():
        raise EdtError(f"{path.name} has no rows. It needs a header, and a row for each image.")
    return frame


def _require_rows(path: Path, count: int) -> None:
    limits.require_at_most(limits.MAX_ROWS, count, path.name, "rows", "Use a sample of them.")


def _text(path: Path) -> str:
    match = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS, threshold=1.0).best()
    if match is None:
        raise EdtError(f"{path.name} is not text in a known encoding. Save it as CSV in UTF-8.")
    return str(match)


def _read_delimited(path: Path) -> pl.DataFrame:
    text = _text(path).replace("\r\n", "\n").replace("\r", "\n")
    _require_rows(path, text.count("\n") - 1)
    rows, separator = max(
        ((_first_rows(text, mark), mark) for mark in _SEPARATORS), key=lambda it: _width(it[0])
    )
    # One spare column, so that a row with too many cells shows up.
    width = max(map(len, rows), default=0) + 1
    cells = pl.read_csv(
        text.encode(),
        has_header=False,
        separator=separator,
        schema={f"column_{number}": pl.String for number in range(width)},
        missing_columns="insert",
        truncate_ragged_lines=True,
    )
    return _below_header(cells, path)


def _first_rows(text: str, separator: str) -> list[list[str]]:
    lines = io.StringIO(text[:_SNIFFED_CHARACTERS])
    return list(islice(csv.reader(lines, delimiter=separator, skipinitialspace=True), _SNIFFED_ROWS))


def _width(rows: list[list[str]]) -> tuple[int, int]:
    """How many rows share the commonest width above one cell, and that width."""
    return max(
        ((count, width) for width, count in Counter(map(len, rows)).items() if width > 1), default=(0, 0)
    )


def _below_header(cells: pl.DataFrame, path: Path) -> pl.DataFrame:
    """Name a sheet's columns by its header: the last row before the images that is as full as any there."""
    cells = cells.select(pl.all().str.strip_chars().replace("", None))
    cells = cells.filter(pl.any_horizontal(pl.all().is_not_null()))
    top = cells.head(_SNIFFED_ROWS).rows()
    if not top:
        return pl.DataFrame()
    first_image = next(
        (i for i, row in enumerate(top) if any(is_image_name(cell or "") for cell in row)), len(top)
    )
    if first_image == 0:
        raise EdtError(f"{path.name} has no header. Add a first row that names the columns.")
    header = max(range(first_image), key=lambda i: sum(cell is not None for cell in top[i]))
    body = cells.slice(header + 1)
    return pl.DataFrame({name: column for name, column in zip(top[header], body, strict=True) if name})


def _read_workbook(path: Path) -> pl.DataFrame:
    import fastexcel

    try:
        cells = fastexcel.read_excel(path).load_sheet(0, header_row=None, dtypes="string").to_polars()
    except fastexcel.FastExcelError as error:
        raise EdtError(f"{path.name} cannot be read as a workbook: {str(error).splitlines()[0]}") from error
    return _below_header(cells, path)


def _as_text(frame: pl.DataFrame) -> pl.DataFrame:
    plain = [name for name, dtype in frame.schema.items() if not dtype.is_nested() and dtype != pl.Binary]
    return frame.with_columns(pl.col(pl.Float32, pl.Float64).fill_nan(None)).cast(
        dict.fromkeys(plain, pl.String)
    )


def _read_parquet(path: Path) -> pl.DataFrame:
    scan = pl.scan_parquet(path, glob=False)
    _require_rows(path, scan.select(pl.len()).collect().item())
    return _as_text(scan.collect())


def _read_json_lines(path: Path) -> pl.DataFrame:
    return _as_text(pl.read_ndjson(_text(path).encode(), infer_schema_length=None))


_READERS = {
    ".parquet": _read_parquet,
    **dict.fromkeys((".jsonl", ".ndjson"), _read_json_lines),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), _read_workbook),
}

"""Manifest files as polars frames. Text stays as it was typed: `007` is not 7, and `NA` is not missing."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import polars as pl

from edt_augment._support import limits
from edt_augment._support.errors import EdtError
from edt_augment.data.files import is_image_name
from edt_augment.data.splits import means_training
from edt_augment.data.text import read_text
from edt_augment.data.writing import FORMULA_START

_SEPARATORS = ",\t;|"
_TOP_ROWS = 200
_MOST_COLUMNS = 2_000


def read_manifest(path: Path) -> pl.DataFrame:
    """The file's rows, less blank ones. Every column is text, but for lists, records and bytes."""
    limits.require_at_most(
        limits.MAX_MANIFEST_BYTES, path.stat().st_size, path.name, "bytes", "Use part of it."
    )
    # A cell may be as long as a run-length mask. The limit belongs to the whole process, so it is put back.
    usual_limit = csv.field_size_limit(2**31 - 1)
    try:
        frame = _READERS.get(path.suffix.lower(), _read_delimited)(path)
    except (pl.exceptions.PolarsError, csv.Error) as error:
        raise _unreadable(path, error) from error
    finally:
        csv.field_size_limit(usual_limit)
    if frame.is_empty():
        raise EdtError(f"{path.name} has no rows. It needs a header, and a row for each image.")
    _require_rows(path, len(frame))
    return frame


def _unreadable(path: Path, error: Exception) -> EdtError:
    reason = str(error).splitlines()[0][:200].rstrip(".")
    return EdtError(f"{path.name} cannot be read as a table: {reason}. Repair it, or export it again.")


def _require_rows(path: Path, count: int) -> None:
    limits.require_at_most(limits.MAX_ROWS, count, path.name, "rows", "Use a sample of them.")


def _read_delimited(path: Path) -> pl.DataFrame:
    text = read_text(path)
    _require_rows(path, text.count("\n") - 1)
    data = _tabs_for_spaces(text).encode()
    del text
    top = {mark: _top_widths(data, mark) for mark in _SEPARATORS}
    separator = max(top, key=lambda mark: _regularity(top[mark]))
    # One spare column, so that a later row with too many cells shows up.
    width = max(top[separator], default=0) + 1
    limits.require_at_most(
        _MOST_COLUMNS, width - 1, path.name, "columns", "Keep the images and their factors."
    )
    cells = pl.read_csv(
        _requoted(data, separator, path) if b'"' in data else data,
        has_header=False,
        separator=separator,
        schema={f"column_{number}": pl.String for number in range(width)},
        missing_columns="insert",
        truncate_ragged_lines=True,
        raise_if_empty=False,
    )
    return _below_header(cells, path, cells_can_shift=True)


def _tabs_for_spaces(text: str) -> str:
    """Lines of `image value value` as a table. The header may not name the images, as in CelebA."""
    lines = [line[0] for line in islice(re.finditer(r"\S.*", text), _TOP_ROWS)]
    rows = [line.split() for line in lines]
    first = next((place for place, row in enumerate(rows) if len(row) > 1 and is_image_name(row[0])), None)
    if first is None or set("".join(lines[first:])) & set(_SEPARATORS):
        return text
    if first and len(rows[first - 1]) == len(rows[first]) - 1:
        text = re.sub(f"(?m)^ *(?={re.escape(lines[first - 1])}$)", "image ", text, count=1)
    return "\n".join("\t".join(line.split()) for line in text.split("\n"))


def _requoted(data: bytes, separator: str, path: Path) -> bytes:
    """polars takes only standard quoting, but people also type `5" screen` and `a, "b"`."""
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8")
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    result = io.TextIOWrapper(io.BytesIO(), "utf-8", newline="")
    try:
        csv.writer(result, delimiter=separator, lineterminator="\n").writerows(rows)
    except csv.Error as error:
        raise EdtError(
            f"{path.name} has a stray quotation mark in or before line {rows.line_num:,} ({error}). "
            "Close it, or remove it."
        ) from error
    return result.detach().getvalue()


def _top_widths(data: bytes, separator: str) -> list[int]:
    rows = csv.reader(io.TextIOWrapper(io.BytesIO(data), "utf-8"), delimiter=separator, skipinitialspace=True)
    return [len(row) for row in islice(rows, _TOP_ROWS)]


def _regularity(widths: list[int]) -> tuple[int, int]:
    """How many rows share the commonest width above one cell, and that width."""
    return max(((count, width) for width, count in Counter(widths).items() if width > 1), default=(0, 0))


def _read_workbook(path: Path) -> pl.DataFrame:
    """The first sheet that names an image, or else the first. One that is named for training goes first."""
    import fastexcel

    try:
        book = fastexcel.read_excel(path)
        names = sorted(book.sheet_names, key=means_training, reverse=True)
        sheets = [book.load_sheet(name, header_row=None, dtypes="string").to_polars() for name in names]
    except fastexcel.FastExcelError as error:
        raise _unreadable(path, error) from error
    cells = next((sheet for sheet in sheets if _first_image_row(sheet) is not None), sheets[0])
    return _below_header(cells, path, cells_can_shift=False)


def _first_image_row(cells: pl.DataFrame) -> int | None:
    rows = cells.head(_TOP_ROWS).iter_rows()
    return next(
        (i for i, row in enumerate(rows) if any(is_image_name((cell or "").strip()) for cell in row)), None
    )


def _header_row(cells: pl.DataFrame, path: Path) -> int:
    """Titles and export details may stand above the header, which is the fullest row above the images."""
    filled = [sum(cell is not None for cell in row) for row in cells.head(_TOP_ROWS).iter_rows()]
    first_image = _first_image_row(cells)
    if first_image is None:
        return next(row for row, count in enumerate(filled) if count * 2 > max(filled))
    if first_image == 0:
        raise EdtError(
            f"{path.name} has no header. Add a first row that names the columns, such as image and label."
        )
    return max(reversed(range(first_image)), key=filled.__getitem__)


def _below_header(cells: pl.DataFrame, path: Path, cells_can_shift: bool) -> pl.DataFrame:
    if cells.is_empty():
        return cells
    cells = cells.select(
        pl.all().str.strip_chars().str.replace(f"^'({FORMULA_START.pattern})", "$1").replace("", None)
    )
    cells = cells.filter(pl.any_horizontal(pl.all().is_not_null()))
    if cells.is_empty():
        return cells
    header = _header_row(cells, path)
    names, body = cells.row(header), cells.slice(header + 1)
    if repeated := [name for name, count in Counter(filter(None, names)).items() if count > 1]:
        raise EdtError(f"{path.name} has two columns named {repeated[0]!r}. Rename one.")
    last = max(place for place, name in enumerate(names) if name)
    for column in body.get_columns()[last + 1 :] if cells_can_shift else ():
        if column.count():
            raise EdtError(
                f"Row {column.is_not_null().arg_true()[0] + 1:,} of {path.name} has more cells than "
                "the header. Name every column, and put quotation marks round a value that holds a separator."
            )
    return pl.DataFrame({name: column for name, column in zip(names, body, strict=True) if name})


def _as_text(frame: pl.DataFrame) -> pl.DataFrame:
    plain = [name for name, dtype in frame.schema.items() if not dtype.is_nested() and dtype != pl.Binary]
    floats = pl.col(pl.Float32, pl.Float64)
    frame = frame.with_columns(floats.fill_nan(None).cast(pl.String).str.strip_suffix(".0"))
    # polars cannot cast a duration to text.
    frame = frame.with_columns(pl.selectors.duration().dt.to_string())
    return frame.cast(dict.fromkeys(plain, pl.String))


def _read_parquet(path: Path) -> pl.DataFrame:
    scan = pl.scan_parquet(path, glob=False)
    _require_rows(path, scan.select(pl.len()).collect().item())
    return _as_text(scan.collect())


def _read_arrow(path: Path) -> pl.DataFrame:
    """Arrow has a file format, which is Feather, and a stream format, which Hugging Face saves."""
    with path.open("rb", buffering=0) as stream:
        read = pl.read_ipc if stream.read(6) == b"ARROW1" else pl.read_ipc_stream
        stream.seek(0)
        try:
            return _as_text(read(stream))
        # This is how polars reports a stream that is cut short.
        except OSError as error:
            raise _unreadable(path, error) from error


def _read_json(path: Path) -> pl.DataFrame:
    """JSON Lines, or one array of records."""
    text = read_text(path)
    if text.lstrip().startswith("["):
        return _as_text(pl.read_json(text.encode(), infer_schema_length=None))
    if not text.strip():
        return pl.DataFrame()
    _require_rows(path, text.count("\n") - 1)
    try:
        return _as_text(pl.read_ndjson(text.encode(), infer_schema_length=None))
    except pl.exceptions.PolarsError:
        _name_bad_line(text, path)
        raise


def _name_bad_line(text: str, path: Path) -> None:
    """polars does not say where a file goes wrong."""
    for number, line in enumerate(text.split("\n"), 1):
        try:
            json.loads(line.strip() or "{}", parse_constant=int)
        except ValueError:
            raise EdtError(
                f"Line {number:,} of {path.name} is not JSON: {line[:80]!r}. "
                "Give one object a line, with null for a missing value."
            ) from None


_READERS: dict[str, Callable[[Path], pl.DataFrame]] = {
    ".parquet": _read_parquet,
    **dict.fromkeys((".arrow", ".feather"), _read_arrow),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), _read_json),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), _read_workbook),
}

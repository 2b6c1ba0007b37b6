"""The text file that names a data set's classes, one on each line."""

from pathlib import Path

from edt_augment.data.text import read_text

_FILE_NAMES = ("classes.txt", "obj.names", "classes.names")


def class_file_in(folder: Path) -> Path | None:
    return next((folder / name for name in _FILE_NAMES if (folder / name).is_file()), None)


def read_class_names(path: Path) -> dict[int, str]:
    """Each name by its line, counted from 0."""
    lines = read_text(path).rstrip().splitlines()
    return {number: line.strip() or str(number) for number, line in enumerate(lines)}

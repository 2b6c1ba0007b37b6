"""Keeping users' values from running as formulas."""

import re

from edt_augment.data.order import as_number

# A spreadsheet runs a cell that starts like this, unless an apostrophe comes first.
FORMULA_START = r"'*[=+\-@]"


def as_cell(value: object) -> str:
    """A value as text that no spreadsheet runs. Reading a manifest gives the value back."""
    text = str(value)
    is_number = as_number(text) is not None and "/" not in text
    return f"'{text}" if re.match(FORMULA_START, text) and not is_number else text

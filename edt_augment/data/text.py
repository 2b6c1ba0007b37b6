"""Text files, as people save them."""

from pathlib import Path

from bs4 import UnicodeDammit

from edt_augment._support.errors import EdtError

# In order of preference. UTF-16 is known by its byte-order mark.
_ENCODINGS = ["utf-8", "windows-1252"]


def read_text(path: Path) -> str:
    if not (data := path.read_bytes()):
        return ""
    decoded = UnicodeDammit(data, user_encodings=_ENCODINGS)
    text = decoded.unicode_markup or ""
    known = str(decoded.original_encoding).startswith(("utf", *_ENCODINGS))
    if text and (not known or decoded.contains_replacement_characters):
        raise EdtError(f"{path.name} is not text in a known encoding. Save it as CSV in UTF-8.")
    if "\0" in text:
        raise EdtError(
            f"{path.name} holds a NUL character, so it is not plain text. Save it as CSV in UTF-8."
        )
    return text.replace("\r\n", "\n").replace("\r", "\n")

"""Where a file is: on this machine, or on the Hugging Face Hub."""

import os
import re
import textwrap
from pathlib import Path
from urllib.parse import unquote

from edt_augment._support.errors import EdtError

# A `Path` keeps only one of the two slashes, and on Windows turns it round.
_SCHEME = re.compile(r"hf:[/\\]+")
_PARTS = re.compile(
    r"((?P<kind>model|dataset|space)s/)?(?P<repo>[^/@]+/[^/@]+)"
    r"(@(?P<revision>refs/pr/\d+|[^/]+))?/(?P<file>.*[^/])"
)


def user_path(path: str | os.PathLike[str]) -> Path:
    """With `~` expanded. `Path.expanduser` raises for a name such as `~old`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def hub_address(place: str | os.PathLike[str]) -> str | None:
    """`place` as `hf://...`, if it is on the Hub."""
    text = os.fspath(place)
    scheme = _SCHEME.match(text)
    return scheme and "hf://" + text[scheme.end() :].replace("\\", "/")


def local_file(place: str | os.PathLike[str]) -> str | os.PathLike[str]:
    """A path as it is; for `hf://owner/repo[@revision]/file`, the file in huggingface_hub's cache."""
    if (address := hub_address(place)) is None:
        return place
    parts = _PARTS.fullmatch(address.removeprefix("hf://"))
    if parts is None or ".." in address.split("/"):
        raise EdtError(f"{address!r} names no file. Write it as hf://owner/repo[@revision]/file.edt.")

    from huggingface_hub import hf_hub_download

    revision = parts["revision"] and unquote(parts["revision"])
    try:
        return hf_hub_download(parts["repo"], parts["file"], repo_type=parts["kind"], revision=revision)
    # Its errors have no base in common, and their types differ between versions.
    except Exception as error:
        cause = textwrap.shorten(str(error), 300)
        raise EdtError(
            f"{address} could not be fetched ({cause}). Check the name; for a private repository, log in "
            "with `hf auth login`. Offline, the file must be in the cache already."
        ) from error

"""The `.edt` file: safetensors, with one JSON document in its metadata. See docs/format.md."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from edt_augment._support import limits
from edt_augment._support.atomic import atomic_path
from edt_augment._support.errors import EdtError
from edt_augment.algebra import Factor, Grid
from edt_augment.families import FAMILIES, Family
from edt_augment.families.chain import Chain
from edt_augment.model.actions import Actions
from edt_augment.model.reader import Reader

if TYPE_CHECKING:
    from edt_augment.augmenter import Augmenter

FORMAT_VERSION = 1
METADATA_KEY = "edt"


def write(augmenter: "Augmenter", path: str | os.PathLike[str]) -> None:
    actions = augmenter.actions
    tensors = {name: tensor.cpu().contiguous().clone() for name, tensor in actions.state_dict().items()}
    tensors["grid.seen"] = torch.tensor(augmenter.grid.seen, dtype=torch.int32).contiguous()
    tensors["grid.counts"] = torch.tensor(augmenter.grid.counts)
    document = {
        "version": FORMAT_VERSION,
        "factors": [asdict(factor) for factor in augmenter.factors],
        "labels": augmenter.labels,
        "channels": augmenter.channels,
        "alpha": augmenter.alpha,
        "learned": [
            {
                "axis": axis,
                "families": [
                    {"name": part.name, "settings": part.settings} for part in actions.family(axis).parts
                ],
                "reader": actions.reader(axis).settings,
            }
            for axis in actions.axes
        ],
        "summary": augmenter.summary,
    }
    document["sha256"] = checksum(document, tensors)
    content = safetensors.torch.save(tensors, {METADATA_KEY: json.dumps(document)})
    _check_size(path, len(content))
    with atomic_path(path) as temporary:
        temporary.write_bytes(content)


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The arguments of the `Augmenter` stored at `path`."""
    if not Path(path).is_file():
        raise EdtError(f"There is no augmenter file at {path}. Check the path, or make one with edt-fit.")
    _check_size(path, Path(path).stat().st_size)
    try:
        with safetensors.safe_open(path, "pt") as file:
            document = json.loads(file.metadata()[METADATA_KEY])
            _check_version(path, document["version"])
            # Copies, so that the file may be replaced while the augmenter lives.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if document.pop("sha256") != checksum(document, tensors):
            raise ValueError("its checksum does not match")
        # Building a module draws initial weights, which must not disturb the caller's random stream.
        with torch.random.fork_rng(devices=[]):
            return _rebuild(document, tensors)
    except _NewerFileError:
        raise
    except (safetensors.SafetensorError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise EdtError(
            f"{path} is damaged or is not an .edt file ({error}). Copy it again, or run edt-fit again."
        ) from error


class _NewerFileError(EdtError):
    pass


def _check_version(path: str | os.PathLike[str], version: int) -> None:
    if version > FORMAT_VERSION:
        raise _NewerFileError(
            f"{path} has format version {version}, and this edt-augment reads up to {FORMAT_VERSION}. "
            "Upgrade edt-augment to open it."
        )


def _check_size(path: str | os.PathLike[str], size: int) -> None:
    fix = "Check that it is the right file, or fit fewer factors into one."
    limits.require_at_most(limits.MAX_EDT_BYTES, size, os.fspath(path), "bytes", fix)


def checksum(document: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(json.dumps(document).encode())
    for name in sorted(tensors):
        digest.update(tensors[name].flatten().contiguous().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


def _rebuild(document: Mapping[str, Any], tensors: dict[str, Tensor]) -> dict[str, Any]:
    factors = [Factor(entry["name"], tuple(entry["values"]), entry["kind"]) for entry in document["factors"]]
    grid = Grid(factors, tensors.pop("grid.seen").numpy(), tensors.pop("grid.counts").numpy())
    channels = document["channels"]
    families: dict[int, Family] = {}
    readers: dict[int, Reader] = {}
    for entry in document["learned"]:
        axis = entry["axis"]
        parts = [
            FAMILIES[part["name"]](factors[axis], channels, **part["settings"]) for part in entry["families"]
        ]
        families[axis] = parts[0] if len(parts) == 1 else Chain(parts)
        readers[axis] = Reader(len(factors[axis]), channels, **entry["reader"])
    actions = Actions(families, readers)
    actions.load_state_dict(tensors)
    return {"grid": grid, "actions": actions} | {
        key: document[key] for key in ("labels", "channels", "alpha", "summary")
    }

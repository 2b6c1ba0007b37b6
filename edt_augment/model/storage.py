"""The `.edt` file: safetensors, with one JSON document in its metadata. See docs/format.md."""

import hashlib
import json
import os
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import safetensors.torch
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from edt_augment._support import limits
from edt_augment._support.atomic import atomic_path
from edt_augment._support.errors import EdtError
from edt_augment._support.seeding import seeded_training
from edt_augment.algebra import Factor, Grid
from edt_augment.families import FAMILIES, Family
from edt_augment.families.chain import Chain
from edt_augment.model.actions import Actions
from edt_augment.model.appearance import BANDS, Appearance
from edt_augment.model.reader import Reader

FORMAT_VERSION = 4
METADATA_KEY = "edt"
# No family's setting, such as a width or a side, is a larger number.
LARGEST_SETTING = 1024


class Contents(NamedTuple):
    """The arguments of an `Augmenter`."""

    grid: Grid
    labels: Sequence[str]
    actions: Actions
    channels: int
    alpha: bool
    summary: Mapping[str, Any]
    appearance: Appearance | None


def write(path: str | os.PathLike[str], contents: Contents) -> None:
    grid, actions, appearance = contents.grid, contents.actions, contents.appearance
    tensors = {name: tensor.cpu().contiguous().clone() for name, tensor in actions.state_dict().items()}
    tensors["grid.seen"] = torch.tensor(grid.seen, dtype=torch.int32).contiguous()
    tensors["grid.counts"] = torch.tensor(grid.counts)
    for name, value in (asdict(appearance) if appearance else {}).items():
        tensors[f"appearance.{name}"] = torch.tensor(value, dtype=torch.float32).contiguous()
    document = {
        "version": FORMAT_VERSION,
        "factors": [asdict(factor) for factor in grid.factors],
        "labels": contents.labels,
        "channels": contents.channels,
        "alpha": contents.alpha,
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
        "summary": contents.summary,
    }
    document["sha256"] = checksum(document, tensors)
    content = safetensors.torch.save(tensors, {METADATA_KEY: json.dumps(document)})
    _check_size(path, len(content))
    with atomic_path(path) as temporary:
        temporary.write_bytes(content)


def read(path: str | os.PathLike[str]) -> Contents:
    """Format 1 has no appearance, and its readers fill in the buffers that they lack."""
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
        # Building a module draws initial weights, in the default dtype. The caller's state must not matter.
        with seeded_training(0, torch.device("cpu")), torch.no_grad():
            return _rebuild(document, tensors)
    except _NewerFileError:
        raise
    except (
        safetensors.SafetensorError,
        ArithmeticError,
        AttributeError,
        LookupError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        cause = textwrap.shorten(str(error), 200)
        raise EdtError(
            f"{path} is damaged or is not an .edt file ({cause}). Copy it again, or run edt-fit again."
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


def _rebuild(document: Mapping[str, Any], tensors: dict[str, Tensor]) -> Contents:
    """A checksum shows that a file is as it was written, not that what was written makes sense."""
    for name, tensor in tensors.items():
        _require(bool(tensor.isfinite().all()), f"{name} holds NaN or infinity")
    factors = [Factor.from_json(entry) for entry in document["factors"]]
    grid = Grid(factors, tensors.pop("grid.seen").numpy(), tensors.pop("grid.counts").numpy())
    for label in document["labels"]:
        grid.axis(label)
    channels = document["channels"]
    _require(1 <= channels <= limits.MAX_CHANNELS, f"it has {channels} channels")
    appearance = _appearance(tensors, channels)
    with _AtMost(sum(tensor.numel() for tensor in tensors.values())):
        actions = _actions(document, factors)
    actions.load_state_dict(tensors)
    image, first = torch.linspace(0, 1, channels * 64).view(1, channels, 8, 8), torch.tensor([0])
    for axis in actions.axes:
        results = actions.family(axis)(image, first, first + 1), actions.reader(axis)(image)
        _require(all(each.isfinite().all() for each in results), f"{factors[axis].name!r} gives NaN")
    return Contents(
        grid, document["labels"], actions, channels, document["alpha"], dict(document["summary"]), appearance
    )


class _AtMost(TorchFunctionMode):
    """Stops layers from asking for more weights than the file holds, before their memory is touched."""

    def __init__(self, numbers: int) -> None:
        super().__init__()
        self.left = numbers

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.left -= result.numel() if func is torch.empty else 0
        _require(self.left >= 0, "its settings need more weights than it holds")
        return result


def _actions(document: Mapping[str, Any], factors: Sequence[Factor]) -> Actions:
    families: dict[int, Family] = {}
    readers: dict[int, Reader] = {}
    for entry in document["learned"]:
        axis, channels = entry["axis"], document["channels"]
        _require(
            axis >= 0 and len(factors[axis]) <= limits.MAX_LEARNED_VALUES, f"it cannot learn axis {axis}"
        )
        for setting in tree_leaves(entry["families"]):
            _require(
                not isinstance(setting, int | float) or abs(setting) <= LARGEST_SETTING,
                f"it has a setting of {setting}",
            )
        parts = [
            FAMILIES[part["name"]](factors[axis], channels, **part["settings"]) for part in entry["families"]
        ]
        families[axis] = Chain.of(parts)
        readers[axis] = Reader(len(factors[axis]), channels, **entry["reader"])
    return Actions(families, readers)


def _appearance(tensors: dict[str, Tensor], channels: int) -> Appearance | None:
    if "appearance.centres" not in tensors:
        return None
    centres, axes, dimmest = (tensors.pop(f"appearance.{each.name}").float() for each in fields(Appearance))
    count, size = max(len(centres), 1), BANDS * channels
    fits = centres.shape == (count, BANDS, channels) and axes.shape == (count, size, size)
    _require(fits, "its appearance has the wrong shape")
    return Appearance(centres.numpy(), axes.numpy(), float(dimmest))


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)

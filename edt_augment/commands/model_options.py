"""The options of edt-audit that describe a trained model."""

import csv
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from edt_augment._support.errors import EdtError

ModelOption = Annotated[
    str | None,
    Option(metavar="NAME", help="Check a model on DATA: a timm name, or a folder from timm's save_for_hf."),
]
CheckpointOption = Annotated[
    Path | None, Option(metavar="FILE", help="The model's weights, from torch.save or as safetensors.")
]
AugmenterOption = Annotated[
    Path | None,
    Option(metavar="FILE.edt", help="One fitted on the model's training images, to generate missing cells."),
]
ClassesOption = Annotated[
    str | None, Option(metavar="A,B,C", help="The class of each of the model's outputs; by default, sorted.")
]
SizeOption = Annotated[
    str | None, Option(metavar="SIDE|H,W", help="The model's input size; by default, the one that suits it.")
]
MeanOption = Annotated[
    str | None,
    Option(metavar="R,G,B", help="With --std, its normalisation; by default, the one that suits it."),
]
StdOption = Annotated[str | None, Option(metavar="R,G,B", help="See --mean.")]


def feeding(classes: str | None, size: str | None, mean: str | None, std: str | None) -> dict[str, Any]:
    """These options as `check_model` takes them."""
    if (mean is None) != (std is None):
        raise EdtError("Give both --mean and --std, or neither. For no normalisation, give 0 and 1.")
    return {
        "classes": classes and next(csv.reader([classes], skipinitialspace=True)),
        "size": _numbers("--size", size, int),
        "mean": _numbers("--mean", mean, float),
        "std": _numbers("--std", std, float),
    }


def _numbers(option: str, text: str | None, kind: Callable[[str], Any]) -> list[Any] | None:
    try:
        return None if text is None else list(map(kind, re.split(r"[\s,x]+", text.strip(" ()[]"))))
    except ValueError:
        raise EdtError(f"{option} takes numbers with commas between them, not {text!r}.") from None

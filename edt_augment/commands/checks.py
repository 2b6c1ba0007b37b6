"""The parts of edt-audit that run a network: checking a trained model, and picking images to label."""

import csv
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from edt_augment._support.errors import EdtError
from edt_augment.commands import shell

if TYPE_CHECKING:
    from edt_augment.checking.feeding import Preparation, Runner
    from edt_augment.data import ImageSource, Table
    from edt_augment.reports.pick_views import Picks

BudgetOption = Annotated[
    int | None, Option(min=1, metavar="N", help="List the N unlabelled images most worth labelling.")
]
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
DeviceOption = Annotated[str, Option(metavar="NAME", help="Where the model or the encoder runs, as in cuda.")]


@dataclass(frozen=True)
class ModelRequest:
    """The options that describe a model. `settings` are those that `check_model` takes as they are."""

    model: str
    checkpoint: Path | None
    augmenter: Path | None
    settings: dict[str, Any]
    device: str

    @classmethod
    def of(
        cls,
        model: str | None,
        checkpoint: Path | None,
        augmenter: Path | None,
        classes: str | None,
        size: str | None,
        mean: str | None,
        std: str | None,
        device: str,
    ) -> "ModelRequest | None":
        settings = {
            "classes": classes and next(csv.reader([classes], skipinitialspace=True)),
            "size": _numbers("--size", size, int),
            "mean": _numbers("--mean", mean, float),
            "std": _numbers("--std", std, float),
        }
        if (mean is None) != (std is None):
            raise EdtError("Give both --mean and --std, or neither. For no normalisation, give 0 and 1.")
        if model is not None:
            return cls(model, checkpoint, augmenter, settings, device)
        for name, value in ({"checkpoint": checkpoint, "augmenter": augmenter} | settings).items():
            if value is not None:
                raise EdtError(f"--{name} is for checking a model. Name that too, as in --model resnet18.")
        return None


def _numbers(option: str, text: str | None, kind: Callable[[str], Any]) -> list[Any] | None:
    try:
        return None if text is None else list(map(kind, re.split(r"[\s,x]+", text.strip(" ()[]"))))
    except ValueError:
        raise EdtError(f"{option} takes numbers with commas between them, not {text!r}.") from None


def audit_model(
    request: ModelRequest,
    source: "ImageSource | None",
    columns: dict[str, Any],
    roles: dict[str, Any],
    budget: int | None,
    encoder: str | None,
    name: str,
    out: Path | None,
    json: bool,
) -> None:
    """`roles` are `build_table`'s arguments, and `name` is the data's."""
    source = _with_images(source, "--model")

    from edt_augment.augmenter import load
    from edt_augment.checking.check import check_model
    from edt_augment.checking.checkpoints import load_model
    from edt_augment.checking.feeding import Runner
    from edt_augment.checking.picking import require_choice
    from edt_augment.data import build_table
    from edt_augment.fitting.fit import usable_device
    from edt_augment.reports.check_views import print_check, write_check_page
    from edt_augment.reports.terminal import Terminal

    augmenter = None if request.augmenter is None else load(request.augmenter)
    roles = roles | {"label": roles["label"] or (augmenter.labels if augmenter else None)}
    if budget:
        require_choice(table := build_table(columns, **roles), budget)
    model, notes = load_model(request.model, request.checkpoint, augmenter, request.settings["size"])
    model.to(usable_device(request.device))
    chosen = {key: roles[key] for key in ("label", "factors", "split")}
    with shell.progress_bars() as bars:
        check = check_model(
            model, source, columns, augmenter=augmenter, progress=bars, **chosen, **request.settings
        )
    picks, notes = None, [*source.notes, *notes, *check.notes]
    if budget:
        own = None if encoder else (Runner(model, source.channels), check.preparation)
        picks, pick_notes = picked(source, table, budget, encoder, request.device, own)
        notes += pick_notes
    if out is not None:
        write_check_page(out, check, Path(request.checkpoint or request.model).name, name, notes, picks)
    if json:
        shell.print_json(check.as_json() | {"to_label": picks and picks.entries, "notes": notes})
        return
    terminal = Terminal(shell.console())
    print_check(check, notes, terminal)
    if picks:
        picks.print(terminal)
    if out is not None:
        terminal.say(f"Wrote {out}")


def picked(
    source: "ImageSource | None",
    table: "Table",
    budget: int | None,
    encoder: str | None,
    device: str,
    model: "tuple[Runner, Preparation] | None" = None,
) -> "tuple[Picks | None, list[str]]":
    """The images to label, if there is a budget, and notes."""
    if budget is None:
        return None, []
    images = _with_images(source, "--budget")

    from edt_augment.checking.feeding import read_for
    from edt_augment.checking.picking import pick, require_choice
    from edt_augment.discovery.encoder import Encoder
    from edt_augment.fitting.fit import usable_device
    from edt_augment.reports.pick_views import Picks

    require_choice(table, budget)
    describer = Encoder(encoder, usable_device(device))

    def describe(rows: Any) -> Any:
        if model is None:
            return describer.contents(images, rows, bars)
        runner, preparation = model
        return runner.features(read_for(preparation, images, rows, "Describing images", bars), preparation)

    with shell.progress_bars() as bars:
        rows, notes = pick(table, budget, describe)
    if not (model or encoder):
        notes.append("A pretrained encoder picks better images to label, as in --encoder resnet18.a1_in1k.")
    return Picks(images, table, rows, "the model's own features" if model else describer.description), notes


def _with_images(source: "ImageSource | None", option: str) -> "ImageSource":
    if source is None:
        raise EdtError(f"{option} opens the images, and no column holds their paths. Use --image-column.")
    return source

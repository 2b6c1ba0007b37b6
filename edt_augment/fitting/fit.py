"""The whole fit, from images and a table to an augmenter."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any

import torch

from edt_augment._support.errors import EdtError, unknown, warn_of
from edt_augment._support.progress import Progress, silent
from edt_augment._support.seeding import seeded_training
from edt_augment.augmenter import Augmenter
from edt_augment.data import ImageSource, SplitSpec, Table, build_table, check_targets, open_images
from edt_augment.data.links import require_linked
from edt_augment.data.stand_ins import with_unlabelled
from edt_augment.discovery.encoder import Encoder, EncoderName
from edt_augment.discovery.reading import read_domains
from edt_augment.families import FAMILIES
from edt_augment.fitting.appearance import fit_appearance
from edt_augment.fitting.context import FitContext
from edt_augment.fitting.continuous import choose_all_families
from edt_augment.fitting.evidence import Evidence
from edt_augment.fitting.measures import measure
from edt_augment.fitting.provenance import provenance
from edt_augment.fitting.readers import train_readers
from edt_augment.fitting.sampling import draw_sample
from edt_augment.fitting.summary import summarise
from edt_augment.fitting.unet.settings import UNetSettings
from edt_augment.model.actions import Actions


@dataclass(frozen=True)
class FitResult:
    """An augmenter, and for each factor the evidence that its figures were measured on."""

    augmenter: Augmenter
    held_out: Mapping[str, Evidence]


def fit(
    images: Any,
    table: Any,
    *,
    label: str | Sequence[str] | None = None,
    factors: Iterable[str] | Mapping[str, Any] | None = None,
    pair_by: str | None = None,
    split: SplitSpec = None,
    encoder: EncoderName = None,
    family: str = "auto",
    seed: int = 0,
    device: str | torch.device = "cpu",
    unet: Mapping[str, Any] | None = None,
    checkpoints: str | os.PathLike[str] | None = None,
    progress: Progress = silent,
) -> Augmenter:
    """Learn how each factor changes an image.

    Args:
        images: an (N, H, W[, C]) array, an (N, C, H, W) tensor, a list of paths or a map-style Dataset.
        table: a dict of columns or a data frame, with one row per image.
        label: the column or columns that your model predicts.
        factors: the columns to learn, or a dict from each to "categorical", "cyclic", "ordered" or its values
            in order. By default, every column that is not a label or `pair_by`.
        pair_by: a column that is equal for images of the same thing, which are then compared pixel by pixel.
        split: the rows for training, as in "split=0" or {"fold": [1, 2]}. By default, those evidently so.
        encoder: a pretrained timm model, or its folder, that reads empty domains. By default, statistics do.
        family: "auto", or the one family to use.
        seed: on a CPU, the same seed gives the same augmenter. Your own random streams are left alone.
        device: where networks train.
        unet: settings for the U-Net family.
        checkpoints: a folder from which an interrupted U-Net fit resumes.
        progress: called with a task's description, the steps done and the steps in all.
    """
    if not (isinstance(seed, Integral) and 0 <= seed < 2**64):
        raise EdtError(f"seed is a whole number from 0 up to 2**64, not {seed!r}.")
    source, device = open_images(images), usable_device(device)
    built = build_table(table, label=label, factors=factors, pair_by=pair_by, split=split).real()
    built = read_domains(source, built, encoder=Encoder(encoder, device), seed=seed, progress=progress)
    warn_of(built.notes)
    folder = None if checkpoints is None else Path(checkpoints)
    context = FitContext(seed, device, progress, folder, unet or {})
    return fit_table(source, built, family=family, context=context).augmenter


def check_family(name: str) -> None:
    if name != "auto" and name not in FAMILIES:
        raise unknown("family", name, ["auto", *FAMILIES])


def usable_device(name: str | torch.device) -> torch.device:
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        cause = str(error).splitlines()[0]
        raise EdtError(
            f"The device {name!r} cannot be used ({cause}). Choose 'cpu', or one that is here."
        ) from error


def fit_table(
    source: ImageSource, table: Table, *, family: str = "auto", context: FitContext | None = None
) -> FitResult:
    context = context or FitContext()
    check_family(family)
    UNetSettings.parse(context.unet)
    table.require_images(len(source))
    table = table.real()
    require_linked(table)
    source.check(context.progress)
    with seeded_training(context.seed, context.device):
        check_targets(source, table)
        made = provenance(source, table, context.seed)
        sample, evidence = draw_sample(source, with_unlabelled(table), context.seed, context.progress)
        context = replace(context, sample=sample)
        ladders = choose_all_families(evidence, FAMILIES if family == "auto" else [family], context)
        families = {name: ladder.chosen for name, ladder in ladders.items() if ladder.chosen}
        by_axis = {table.grid.axis(name): fitted for name, fitted in families.items()}
        readers, accuracy = train_readers(sample, by_axis, context.progress)
        actions = Actions(by_axis, readers)
        held_out = {name: ladder.held_out or ladder.train for name, ladder in ladders.items()}
        figures = measure(actions, sample, {name: held_out[name] for name in families}, accuracy)
        appearance = fit_appearance(sample, by_axis) if by_axis else None
    summary = summarise(table, ladders, figures) | {"provenance": made}
    grid, labels = table.occurrences, table.labels
    augmenter = Augmenter(grid, labels, actions, source.channels, source.alpha, summary, appearance)
    return FitResult(augmenter, held_out)

"""A timm model with a user's weights. Nothing in a file is run."""

import argparse
import math
import os
import pickle
import re
import textwrap
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from edt_augment._support.errors import EdtError, listing, unknown
from edt_augment._support.locations import local_file, user_path
from edt_augment._support.timm_models import create_timm_model, is_saved_model
from edt_augment.augmenter import Augmenter
from edt_augment.compositional import CompositionalHead
from edt_augment.swapping.model import PREFIX

State = dict[str, Tensor]
_IN_PYTHON = "For any other model, call edt.check_model in Python."
# Where a checkpoint holds several sets of weights, timm's own loader prefers these, in this order.
_PREFERRED = ("state_dict_ema.", "model_ema.", "state_dict.", "model.")
_DEEPEST_NESTING = 3


def load_model(
    name: str, checkpoint: str | os.PathLike[str] | None, augmenter: Augmenter | None, size: Any = None
) -> tuple[nn.Module, list[str]]:
    """The model, and notes on how it was found.

    Args:
        name: a timm architecture; or, with weights of its own, a folder from `save_for_hf` or `hf-hub:repo`.
        augmenter: needed to rebuild a `CompositionalHead`.
        size: the (height, width) that it was trained at, if known.
    """
    import timm

    import edt_augment.timm  # noqa: F401

    create = partial(create_timm_model, name, "Check --model.")
    if is_saved_model(name):
        if checkpoint is not None:
            raise EdtError(f"{name} has weights of its own. Leave out --checkpoint, or name an architecture.")
        return create(pretrained=True), []
    if user_path(name).is_file():
        raise EdtError(
            f"{name} is a file. Give it as --checkpoint, and its architecture as --model resnet18."
        )
    if not timm.is_model(name):
        raise EdtError(f"{unknown('model', name, timm.list_models())} {_IN_PYTHON}")
    if checkpoint is None:
        raise EdtError(f"Give the trained weights of {name} with --checkpoint. For features, use --encoder.")

    everything = _read(checkpoint)
    with torch.device("meta"):
        bare = create()
    prefix, notes = _find_prefix(everything, bare, name)
    state = _under(prefix, everything)
    model = create(**_sizes(bare, state, size))
    outer = prefix.removesuffix(PREFIX)
    head = _under(outer + "head.", everything) if outer != prefix else {}
    if any(key.startswith("census.") for key in head):
        if augmenter is None:
            raise EdtError("The checkpoint has a CompositionalHead. Give its --augmenter, to rebuild it.")
        model, state = CompositionalHead.swap(model, augmenter), _under(outer, everything)
    elif head or prefix.endswith(2 * PREFIX):
        raise EdtError(
            f"The checkpoint has a head of its own round {name}, which cannot be rebuilt from weights. Give "
            f"--model the folder that timm's save_for_hf writes. {_IN_PYTHON}"
        )
    elif outer != prefix:
        notes.append(
            "If the model had a GInvariantHead, which leaves no trace in its weights, it is scored without "
            "it. To keep it, give --model the folder that timm's save_for_hf writes."
        )
    try:
        model.load_state_dict(state)
    except RuntimeError as error:
        cause = textwrap.shorten(str(error).partition("\n")[2], 300)
        raise EdtError(
            f"The checkpoint does not fit {name} ({cause}). Check --model. {_IN_PYTHON}"
        ) from error
    return model, notes


def _read(checkpoint: str | os.PathLike[str]) -> State:
    """Every tensor in the file, named by its path through the dicts there."""
    path = user_path(local_file(checkpoint))
    if not path.is_file():
        raise EdtError(f"There is no checkpoint at {path}. Check the path.")
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    try:
        with torch.serialization.safe_globals(_harmless_types()):
            content = (
                safetensors.torch.load_file(path)
                if is_safetensors
                else torch.load(path, "cpu", weights_only=True)
            )
    # A damaged file raises errors of many types.
    except Exception as error:
        named = isinstance(error, pickle.UnpicklingError) and re.search(r"GLOBAL (\S+)", str(error))
        cause = f"holds a Python object, {named[1]}, and opening that could run code" if named else None
        raise EdtError(
            f"{path.name} {cause or 'is damaged, or is no file of weights'}. Save the weights alone, with "
            f"torch.save(model.state_dict(), path) or as safetensors. {_IN_PYTHON}"
        ) from error
    return {key.replace("_orig_mod.", ""): tensor for key, tensor in _tensors(content, "", _DEEPEST_NESTING)}


def _harmless_types() -> list[Any]:
    """What training scripts save beside the weights: their arguments, and a score as a NumPy number."""
    scalar = np.float64(0).__reduce__()[0]
    names = [(scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")]
    return [argparse.Namespace, *names, np.dtype, *(type(np.dtype(code)) for code in "efdilq")]


def _tensors(content: Any, start: str, depth: int) -> Iterator[tuple[str, Tensor]]:
    for key, value in content.items() if isinstance(content, Mapping) and depth else ():
        if isinstance(value, Tensor):
            yield f"{start}{key}", value
        else:
            yield from _tensors(value, f"{start}{key}.", depth - 1)


def _under(prefix: str, state: State) -> State:
    return {key.removeprefix(prefix): tensor for key, tensor in state.items() if key.startswith(prefix)}


def _find_prefix(state: State, model: nn.Module, name: str) -> tuple[str, list[str]]:
    """What DDP, Lightning, a head or a dict has put before the model's own names."""
    wanted = [key for key, _ in model.named_parameters()]
    starts = [key.removesuffix(wanted[0]) for key in state if f".{key}".endswith(f".{wanted[0]}")]
    lacking = {start: [key for key in wanted if start + key not in state] for start in starts}
    if not (found := [start for start in starts if not lacking[start]]):
        fewest = min([*lacking.values(), wanted], key=len)
        raise EdtError(
            f"The checkpoint does not fit {name}: it lacks {listing(fewest, 3)}. Check --model. {_IN_PYTHON}"
        )
    best = next((start for first in _PREFERRED for start in found if start.startswith(first)), found[0])
    several = f"The checkpoint has weights under {listing(found)}. Those under {best!r} are used."
    return best, [several] * (len(found) > 1)


def _sizes(model: Any, state: State, size: Any) -> dict[str, Any]:
    """The arguments of `create_model` that show in the shapes of the weights."""
    config, options = model.pretrained_cfg, dict[str, Any]()
    for option, key, axis in (("num_classes", "classifier", 0), ("in_chans", "first_conv", 1)):
        layer = np.atleast_1d(config.get(key) or "")[0]
        if (weight := state.get(f"{layer}.weight")) is not None and weight.ndim > axis:
            options[option] = weight.shape[axis]
    if config.get("fixed_input_size") and size is not None:
        options["img_size"] = size[0] if size[0] == size[-1] else tuple(size)
    elif "pos_embed" in state and hasattr(getattr(model, "patch_embed", None), "num_patches"):
        patches = model.patch_embed
        count = state["pos_embed"].shape[1] - model.pos_embed.shape[1] + patches.num_patches
        if count > 0 and count != patches.num_patches:
            options["img_size"] = math.isqrt(count) * patches.patch_size[0]
    return options

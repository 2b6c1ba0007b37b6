"""A timm model, by its name or from a folder. Importing timm takes seconds, so it is done on first use."""

import textwrap
from typing import Any

from edt_augment._support.errors import EdtError
from edt_augment._support.locations import user_path


def timm_address(name: str) -> str:
    """`name` as `timm.create_model` takes it, where it may be a folder that `save_for_hf` wrote."""
    folder = user_path(name)
    return f"local-dir:{folder}" if (folder / "config.json").is_file() else name


def is_saved_model(name: str) -> bool:
    """Whether `name` is a folder or a Hub repository, which has its own weights, and not an architecture."""
    return timm_address(name).startswith(("local-dir:", "hf-hub:", "hf_hub:"))


def create_timm_model(name: str, fix: str, **options: Any) -> Any:
    """`timm.create_model`, with an error that ends in the sentence `fix`."""
    import timm

    try:
        return timm.create_model(timm_address(name), **options)
    # timm passes on whatever the Hub's client, the JSON reader or the weights' reader raises.
    except Exception as error:
        cause = textwrap.shorten(str(error), 200)
        raise EdtError(f"{name!r} could not be loaded ({type(error).__name__}: {cause}). {fix}") from error

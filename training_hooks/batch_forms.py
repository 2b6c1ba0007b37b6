"""The forms in which a loader gives a batch: a tensor, a tuple, a list or a dict."""

import copy
from collections.abc import Mapping, MutableMapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from edt_augment.toolkit import IMAGE_KEYS, LABEL_KEYS, listing


def images_of(batch: Any) -> Tensor:
    parts, (image_key, _, _) = open_batch(batch)
    return parts[image_key]


def open_batch(batch: Any) -> tuple[dict[Any, Any], tuple[Any, Any, Any]]:
    """The batch's parts by key or position, and the keys of its images, labels and values."""
    if isinstance(batch, Mapping):
        parts = dict(batch)
        image, label = (
            next((key for key in keys if key in parts), None) for keys in (IMAGE_KEYS, LABEL_KEYS)
        )
        keys: tuple[Any, Any, Any] = image, label, "factors"
    else:
        parts = dict(enumerate(batch if isinstance(batch, tuple | list) else [batch]))
        keys = 0, 1, 2 if isinstance(parts.get(2), Mapping) else None
    if not isinstance(images := parts.get(keys[0]), Tensor) or images.ndim != 4:
        raise TypeError(
            f"A batch must hold (B, C, H, W) images first, or under one of {listing(IMAGE_KEYS)}."
        )
    return parts, keys


def close_batch(parts: dict[Any, Any], like: Any) -> Any:
    """Undo `open_batch(like)`."""
    if isinstance(like, MutableMapping):
        batch = copy.copy(like)
        batch.update(parts)
        return batch
    if isinstance(like, Mapping):
        return parts
    if isinstance(like, Tensor):
        return parts[0]
    return like._make(parts.values()) if hasattr(like, "_make") else type(like)(parts.values())


def join_batches(first: Any, second: Any, length: int) -> Any:
    """Two batches as one. What is not given for each image stays as it is."""
    if isinstance(first, Mapping):
        return {key: join_batches(first[key], second[key], length) for key in first}
    if isinstance(first, Tensor) and first.shape[:1] == (length,):
        return torch.cat([first, second])
    if isinstance(first, np.ndarray) and first.shape[:1] == (length,):
        return np.concatenate([first, second])
    return first + second if isinstance(first, list | tuple) and len(first) == length else first

"""A backbone that is shown each input's orbit, behind timm's interface."""

import math
from collections.abc import Callable
from dataclasses import astuple
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from edt_augment._support.errors import EdtError
from edt_augment._support.recording import is_recording
from edt_augment.invariance.group_orbits import rebuild_orbit
from edt_augment.invariance.inputs import Batch, Inputs, to_undo
from edt_augment.invariance.pooling import OrbitOutputs, OrbitPool
from edt_augment.swapping import Normalisation, SwappedModel
from edt_augment.swapping.backbone import class_count, feature_width

# A CPU runs passes of this many pixels faster than larger ones, which overflow its cache.
CPU_PIXELS = 1 << 18


class TurnedFeatures(NamedTuple):
    """The backbone's features for the two shapes that quarter turns give an oblong image."""

    upright: Any
    turned: Any


class InvariantModel(SwappedModel):
    """What `GInvariantHead.swap` returns: `backbone`, with its own classifier, and `head`, which pools.

    Pooling logits equals pooling features for a linear classifier, and it also keeps the predictions of
    models whose classifier is distilled, normalised or an MLP.
    """

    def __init__(
        self, backbone: nn.Module, head: OrbitPool, normalisation: Normalisation, chunk_size: int | None
    ) -> None:
        super().__init__(backbone, head)
        if chunk_size is not None and (not isinstance(chunk_size, int) or chunk_size < 1):
            raise EdtError(f"chunk_size must be a whole number of views, 1 or more, got {chunk_size!r}.")
        self.normalisation = normalisation
        self.chunk_size = chunk_size
        if hasattr(self, "pretrained_cfg"):
            self.pretrained_cfg.update(mean=normalisation.mean, std=normalisation.std)

    def settings(self) -> dict[str, Any]:
        return {
            "orbit": self.head.orbit.settings(),
            "pool": self.head.pool,
            "normalisation": astuple(self.normalisation),
            "chunk_size": self.chunk_size,
            "train_on_one_view": self.head.train_on_one_view,
        }

    @classmethod
    def rebuild(
        cls, backbone: nn.Module, orbit: dict, normalisation: list, chunk_size: int | None, **pooling: Any
    ) -> Self:
        head = OrbitPool(feature_width(backbone), class_count(backbone), rebuild_orbit(**orbit), **pooling)
        mean, std, assumed = normalisation
        return cls(backbone, head, Normalisation(tuple(mean), tuple(std), assumed), chunk_size)

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """Further inputs go to the backbone, those with a row for each image repeated for its views."""
        normalisation = to_undo(self.normalisation, self.head.orbit, x)
        inputs = Inputs(self.head.orbit, x, args, kwargs)
        if (limit := self._views_per_pass(x)) is not None:
            return self._in_chunks(inputs, normalisation, limit)
        return self._pool([self._outputs(inputs, part) for part in self._views(normalisation, inputs.batch)])

    def _in_chunks(self, inputs: Inputs, normalisation: Normalisation, limit: int) -> Tensor:
        """`forward`, with at most `limit` views in each pass of the backbone."""

        def pooled(outputs: Callable[[Batch], OrbitOutputs], batch: Batch) -> Tensor:
            views = self._views(normalisation, batch)
            passes = [[outputs(rows) for rows in _split(part, limit)] for part in views]
            return self._pool([_joined(parts, 0) for parts in passes])

        outputs, per_image = partial(self._outputs, inputs), self.head.view_count()
        # Chunks would save no memory if their activations were kept, or all recomputed together.
        if not (self.chunk_size and torch.is_grad_enabled()):
            run = partial(pooled, outputs)
        elif limit < per_image:
            run = partial(pooled, partial(checkpoint, outputs, use_reentrant=False))
        else:
            run = partial(checkpoint, pooled, outputs, use_reentrant=False)
        # Whole orbits stay together where they fit, so that no pose gets batch statistics of its own.
        images_per_chunk = max(limit // per_image, 1)
        count = max(math.ceil(len(inputs.batch[0]) / images_per_chunk), 1)
        chunks = zip(*(rows.tensor_split(count) for rows in inputs.batch), strict=True)
        return torch.cat([run(chunk) for chunk in chunks])

    def _views_per_pass(self, images: Tensor) -> int | None:
        if torch.compiler.is_exporting() or torch.jit.is_tracing():
            return None
        if self.chunk_size or not self._infers_on_cpu(images):
            return self.chunk_size
        return max(CPU_PIXELS // images.shape[-2:].numel(), 1)

    def _infers_on_cpu(self, images: Tensor) -> bool:
        return not self.training and images.device.type == "cpu" and not is_recording()

    def _views(self, normalisation: Normalisation, batch: Batch) -> list[Batch]:
        """The head's views, normalised again, each with its image's row of the other inputs."""
        images, *others = batch
        parts = self.head.views(normalisation.undo(images), self.backbone)
        others = [rows.repeat_interleave(self.head.view_count(len(parts)), 0) for rows in others]
        return [[normalisation.apply(self._laid_out(part)), *others] for part in parts]

    def _laid_out(self, views: Tensor) -> Tensor:
        """Channels last, which is faster on a CPU once there are enough pixels to repay the reordering."""
        # Outside timm, a model may not accept that layout.
        from_timm = hasattr(self, "pretrained_cfg")
        if from_timm and self._infers_on_cpu(views) and views[:, 0].numel() >= CPU_PIXELS // 2:
            return views.contiguous(memory_format=torch.channels_last)
        return views

    def _outputs(self, inputs: Inputs, views: Batch) -> OrbitOutputs:
        if self.head.pool == "attention":
            return self._head_outputs(_run(inputs, self.backbone.forward_features, views), pre_logits=False)
        return OrbitOutputs(_vectors(_run(inputs, self.backbone, views)), None)

    def _head_outputs(self, features: Any, pre_logits: bool) -> OrbitOutputs:
        values = _vectors(self.backbone.forward_head(features, pre_logits=pre_logits))
        if self.head.pool != "attention":
            return OrbitOutputs(values, None)
        weigh_by = values if pre_logits else _vectors(self.backbone.forward_head(features, pre_logits=True))
        return OrbitOutputs(values, weigh_by)

    def _pool(self, parts: list[OrbitOutputs]) -> Tensor:
        views = self.head.view_count(len(parts))
        by_image = [
            OrbitOutputs(
                values.unflatten(0, (-1, views)),
                None if features is None else features.unflatten(0, (-1, views)),
            )
            for values, features in parts
        ]
        # The number of shapes tells a hook on the head in which order the backbone saw the views.
        return self.head(_joined(by_image, 1), len(parts))

    def forward_features(self, x: Tensor, *args: Any, **kwargs: Any) -> Any:
        """The backbone's unpooled features of every view, in one pass. They are not yet invariant."""
        normalisation = to_undo(self.normalisation, self.head.orbit, x)
        inputs = Inputs(self.head.orbit, x, args, kwargs)
        views = self._views(normalisation, inputs.batch)
        parts = [_run(inputs, self.backbone.forward_features, part) for part in views]
        return parts[0] if len(parts) == 1 else TurnedFeatures(*parts)

    def forward_head(self, x: Any, pre_logits: bool = False) -> Tensor:
        """Invariant (B, classes) logits, or (B, D) pre-logits, from the result of `forward_features`."""
        parts = x if isinstance(x, TurnedFeatures) else [x]
        return self._pool([self._head_outputs(part, pre_logits) for part in parts])

    def reset_classifier(self, num_classes: int, global_pool: str | None = None) -> None:
        super().reset_classifier(num_classes, global_pool)
        head, width = self.head, feature_width(self.backbone)
        if width != head.in_features:
            self.attach(type(head)(width, num_classes, head.orbit, head.pool, head.train_on_one_view))
        self.head.num_classes = num_classes


def _run(inputs: Inputs, function: Callable[..., Any], views: Batch) -> Any:
    try:
        return inputs.call(function, views)
    except (AssertionError, RuntimeError) as error:
        about_size = any(word in str(error).lower() for word in ("size", "shape", "height", "width"))
        if isinstance(error, torch.OutOfMemoryError) or not about_size:
            raise
        raise EdtError(
            f"The backbone cannot take a view of shape {tuple(views[0].shape[1:])}: {error}\n"
            "Give it images of a size and a number of channels that it takes. With 'rot90' it must also "
            "take that size turned, unless pool='canonical'."
        ) from error


def _split(batch: Batch, size: int) -> list[Batch]:
    return list(zip(*(rows.split(size) for rows in batch), strict=True))


def _vectors(output: Any) -> Tensor:
    if not isinstance(output, Tensor) or output.ndim != 2:
        got = f"shape {tuple(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
        raise EdtError(
            f"The backbone must give one (B, D) tensor to pool over the orbit, but gave {got}. "
            "Keep its global_pool, and do not use features_only or distilled training."
        )
    return output


def _joined(parts: list[OrbitOutputs], axis: int) -> OrbitOutputs:
    if len(parts) == 1:
        return parts[0]
    features = [part.features for part in parts if part.features is not None]
    return OrbitOutputs(
        torch.cat([part.values for part in parts], axis), torch.cat(features, axis) if features else None
    )

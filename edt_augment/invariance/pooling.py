"""Pooling a backbone's outputs over the orbit of its input."""

from typing import Literal, NamedTuple, get_args

import torch
from torch import Tensor, nn

from edt_augment._support.errors import EdtError, unknown
from edt_augment.invariance.group import Group
from edt_augment.invariance.group_orbits import as_orbit
from edt_augment.model.orbit import Orbit

Pool = Literal["mean", "attention", "canonical"]
POOLS: tuple[Pool, ...] = get_args(Pool)


class OrbitOutputs(NamedTuple):
    """(B, views, D) values to pool and, for attention, the pre-logits that weigh them."""

    values: Tensor
    features: Tensor | None


class OrbitPool(nn.Module):
    """An orbit, and the way to pool over it."""

    def __init__(
        self,
        in_features: int | None = None,
        num_classes: int | None = None,
        group: Group | Orbit | str = "rot90+hflip",
        pool: Pool = "mean",
    ) -> None:
        super().__init__()
        if pool not in POOLS:
            raise unknown("pool", pool, POOLS)
        self.in_features, self.num_classes, self.pool = in_features, num_classes, pool
        self.orbit = as_orbit(group)
        self.attention = None
        if pool == "attention":
            if in_features is None:
                raise EdtError(
                    "pool='attention' reads the pre-logits of a timm model given to GInvariantHead.swap, "
                    "and this model has no forward_head. Use pool='mean' or 'canonical'."
                )
            # Zero weights make it the mean until it is trained, which keeps a pretrained model's predictions.
            self.attention = nn.Parameter(torch.zeros(1, in_features))

    @property
    def views(self) -> int:
        """How many views of each image go through the backbone."""
        return 1 if self.pool == "canonical" else self.orbit.size

    def forward(self, outputs: OrbitOutputs, *_: object, **__: object) -> Tensor:
        # timm passes its own heads more arguments, which must not keep a user from this message.
        if not isinstance(outputs, OrbitOutputs):
            raise EdtError(
                "A GInvariantHead assigned by hand sees one view of each image, so it cannot be invariant. "
                "Use model = GInvariantHead.swap(model, group=...)."
            )
        values, features = outputs
        if self.attention is None or features is None:
            return values.mean(1)
        if features.shape[-1] != self.in_features:
            raise EdtError(
                f"The model's pre-logits are {features.shape[-1]} wide, but it declares {self.in_features}. "
                "Correct its head_hidden_size, or use pool='mean'."
            )
        weights = (features @ self.attention.T * features.shape[-1] ** -0.5).softmax(1)
        return (weights * values).sum(1).to(values.dtype)

    def extra_repr(self) -> str:
        return f"pool={self.pool!r}, in_features={self.in_features}, num_classes={self.num_classes}"

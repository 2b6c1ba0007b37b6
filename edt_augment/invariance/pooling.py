"""Pooling a backbone's outputs over the orbit of its input."""

from typing import Literal, NamedTuple, get_args

import torch
from torch import Tensor, nn

from edt_augment._support.errors import EdtError, unknown
from edt_augment.invariance.group import Group
from edt_augment.invariance.group_orbits import as_orbit, random_views
from edt_augment.model.orbit import Orbit
from edt_augment.swapping.backbone import takes_portrait

Pool = Literal["mean", "attention", "canonical"]
POOLS: tuple[Pool, ...] = get_args(Pool)


class OrbitOutputs(NamedTuple):
    """(B, views, D) values to pool and, for attention, the pre-logits that weigh them."""

    values: Tensor
    features: Tensor | None


class OrbitPool(nn.Module):
    """An orbit, which of its views to use, and the way to pool over them."""

    def __init__(
        self,
        in_features: int | None = None,
        num_classes: int | None = None,
        group: Group | Orbit | str = "rot90+hflip",
        pool: Pool = "mean",
        train_on_one_view: bool = False,
    ) -> None:
        super().__init__()
        if pool not in POOLS:
            raise unknown("pool", pool, POOLS)
        self.in_features, self.num_classes, self.pool = in_features, num_classes, pool
        self.orbit = as_orbit(group)
        self.train_on_one_view = train_on_one_view
        self.attention = None
        if pool == "attention":
            if train_on_one_view:
                raise EdtError(
                    "pool='attention' learns to weigh views against each other, so it cannot "
                    "train_on_one_view. Use pool='mean'."
                )
            if in_features is None:
                raise EdtError(
                    "pool='attention' reads the pre-logits of a timm model given to GInvariantHead.swap, "
                    "and this model has no forward_head. Use pool='mean' or 'canonical'."
                )
            # Zero weights make it the mean until it is trained, which keeps a pretrained model's predictions.
            self.attention = nn.Parameter(torch.zeros(1, in_features))

    def view_count(self, shapes: int = 1) -> int:
        """How many views of each image the backbone sees in each shape, when they have that many `shapes`."""
        return 1 if self.pool == "canonical" or self._draws else self.orbit.size // shapes

    @property
    def _draws(self) -> bool:
        return self.training and self.train_on_one_view

    def views(self, images: Tensor, backbone: nn.Module) -> list[Tensor]:
        """What `backbone` is shown: B * `view_count` rows, image by image, in one batch for each shape."""
        if self.pool == "canonical":
            oblong = images.shape[2] != images.shape[3]
            return [self.orbit.single(images, takes_portrait(backbone) if oblong else False)]
        if self._draws:
            return random_views(self.orbit, images)
        return [part.flatten(0, 1) for part in self.orbit(images)]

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

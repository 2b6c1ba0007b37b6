"""The head that pools a backbone's outputs over the orbit of its input."""

from copy import deepcopy
from typing import Literal, get_args

import torch
from torch import Tensor, nn

from edt_augment._support.errors import EdtError, unknown
from edt_augment.invariance.group import Group
from edt_augment.invariance.group_orbits import as_orbit
from edt_augment.invariance.model import InvariantModel, OrbitOutputs
from edt_augment.invariance.orbit import Orbit
from edt_augment.swapping import Normalisation, Statistic, SwappedModel, check_swappable
from edt_augment.swapping.backbone import class_count, feature_width, reset_classifier, unwrapped

Pool = Literal["mean", "attention", "canonical"]
POOLS: tuple[Pool, ...] = get_args(Pool)


class GInvariantHead(nn.Module):
    """Pools a model's outputs over the orbit of its input, so that the group cannot change the answer.

    >>> import timm
    >>> model = GInvariantHead.swap(timm.create_model("resnet18", num_classes=10), group="rot90+hflip")
    >>> model(torch.rand(2, 3, 32, 32)).shape
    torch.Size([2, 10])

    Use `swap`. A backbone is not equivariant, so a head that sees only one view cannot be invariant.
    """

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

    @classmethod
    def swap(
        cls,
        model: nn.Module,
        group: Group | Orbit | str = "rot90+hflip",
        pool: Pool = "mean",
        num_classes: int | None = None,
        *,
        mean: Statistic = None,
        std: Statistic = None,
        chunk_size: int | None = None,
    ) -> SwappedModel:
        """A copy of `model` that is invariant to `group` in eval mode. `model` itself is left as it is.

        Args:
            model: a timm model, or any module from (B, C, H, W) images to (B, D) outputs.
            group: `hflip`, `vflip`, `rot90`, `rot180` or `rgb`, joined by `+`; a `Group` on the channels,
                the pixels or both; or `augmenter.orbit(name)`.
            pool: `mean` averages over the orbit and `attention` learns weights over it. `canonical` makes one
                pass, on a pose that depends only on the orbit.
            num_classes: a number other than the model's gives a new classifier; 0 gives features.
            mean, std: how the inputs are normalised, which matters to groups that change colour. By default
                as the model's timm data config says. For images in [0, 1], pass `mean=0, std=1`.
            chunk_size: the most views to send through the backbone at once.
        """
        check_swappable(model)
        if isinstance(inner := unwrapped(model), InvariantModel):
            raise EdtError("This model is already swapped. Swap its .backbone, joining the groups with '+'.")
        if isinstance(inner, SwappedModel):
            # The other head stays outermost, where it sees features that are already invariant.
            swapped = inner.around(
                cls.swap(inner.backbone, group, pool, mean=mean, std=std, chunk_size=chunk_size)
            )
            if num_classes is not None and num_classes != class_count(swapped):
                swapped.reset_classifier(num_classes)
            return swapped
        orbit = as_orbit(group)
        backbone = deepcopy(model)
        if num_classes is not None and num_classes != class_count(backbone):
            reset_classifier(backbone, num_classes)
        head = cls(feature_width(backbone), class_count(backbone), deepcopy(orbit), pool)
        return InvariantModel(backbone, head, Normalisation.of(model, mean, std), chunk_size)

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

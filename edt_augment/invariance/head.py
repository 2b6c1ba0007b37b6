"""Making a user's model invariant."""

from copy import deepcopy
from typing import Any

from torch import nn

from edt_augment._support.errors import EdtError
from edt_augment.invariance.group import Group
from edt_augment.invariance.group_orbits import as_orbit
from edt_augment.invariance.model import InvariantModel
from edt_augment.invariance.pooling import OrbitPool, Pool
from edt_augment.model.orbit import Orbit
from edt_augment.swapping import Normalisation, Statistic, SwappedModel, check_swappable
from edt_augment.swapping.backbone import class_count, feature_width, reset_classifier, unwrapped


class GInvariantHead(OrbitPool):
    """Pools a model's outputs over the orbit of its input, so that the group cannot change the answer.

    >>> import timm, torch
    >>> model = GInvariantHead.swap(timm.create_model("resnet18", num_classes=10), group="rot90+hflip")
    >>> model(torch.rand(2, 3, 32, 32)).shape
    torch.Size([2, 10])

    Use `swap`. A backbone is not equivariant, so a head that sees only one view cannot be invariant.
    """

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
        train_on_one_view: bool = False,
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
                as the model's timm data config says; images plainly unlike that are refused.
                For images in [0, 1], pass `mean=0, std=1`.
            chunk_size: the most views to send through the backbone at once.
            train_on_one_view: in training mode, show `mean` one random view of each image, as `canonical`
                always is. A step then costs one pass, which is the better use of training time.
        """
        check_swappable(model)
        if isinstance(inner := unwrapped(model), InvariantModel):
            raise EdtError("This model is already swapped. Swap its .backbone, joining the groups with '+'.")
        if isinstance(inner, SwappedModel):
            # The other head stays outermost, where it sees features that are already invariant.
            options: dict[str, Any] = {"chunk_size": chunk_size, "train_on_one_view": train_on_one_view}
            swapped = inner.around(cls.swap(inner.backbone, group, pool, mean=mean, std=std, **options))
            if num_classes is not None and num_classes != class_count(swapped):
                swapped.reset_classifier(num_classes)
            return swapped
        orbit = as_orbit(group)
        backbone = deepcopy(model)
        if num_classes is not None and num_classes != class_count(backbone):
            reset_classifier(backbone, num_classes)
        head = cls(feature_width(backbone), class_count(backbone), deepcopy(orbit), pool, train_on_one_view)
        return InvariantModel(backbone, head, Normalisation.of(model, mean, std), chunk_size)

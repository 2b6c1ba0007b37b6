"""What a batch's labels mean, whether they are class indices, numbers or tags."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from edt_augment import Augmenter, EdtError


class Labels(ABC):
    """Translates between the labels of a batch of `count` images and the codes of the augmenter's grid."""

    def __init__(self, augmenter: Augmenter) -> None:
        self.augmenter = augmenter

    @property
    def axis(self) -> int:
        """The axis of the only label."""
        if len(self.augmenter.labels) != 1:
            raise EdtError(
                f"Class indices stand for one label, and this augmenter has {len(self.augmenter.labels)}. "
                "Give the labels among the batch's values, or use EquivarianceLoss."
            )
        return self.augmenter.grid.axis(self.augmenter.labels[0])

    @abstractmethod
    def targets(self, labels: Any, count: int) -> Tensor:
        """The labels, checked, as the task scores them."""

    @abstractmethod
    def cells(self, targets: Tensor, others: Mapping[int, Tensor]) -> dict[int, Tensor]:
        """By axis, the (B,) codes of the cells that the images count in, given those of the `others`."""

    @abstractmethod
    def encoded(self, targets: Tensor) -> Tensor:
        """(B,) the only label's codes, for filling to start from."""

    @abstractmethod
    def decoded(self, codes: Tensor, like: Tensor) -> Tensor:
        """Undo `encoded`, in the form of the batch's own labels."""

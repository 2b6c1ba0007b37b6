"""Training an augmenter's U-Nets together with the predictors."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from edt_augment import Augmenter, EdtError
from edt_augment.data import (
    EMPTY,
    SplitSpec,
    as_columns,
    code_table,
    find_column,
    named_column,
    open_images,
    require_linked,
    with_unlabelled,
)
from edt_augment.fitting import Evidence, draw_sample, evidence_loss
from edt_augment.toolkit import UNetFamily, augmenter_loss, silent, to_unit, unknown
from training_hooks.equivariance import EquivarianceLoss, Outputs

MODES = ("joint", "alternating")
# The images in each step's ℓ0, and those in its ℓ1 and ℓ2, which take several passes each.
ACTION_BATCH, LAW_BATCH = 16, 4


class JointTraining:
    """Steps that lower ℓ3 for the predictors, and ℓ0 + ℓ1 + ℓ2 + `feedback` × ℓ3 for the U-Nets.

    It trains a copy: the augmenter in `loss` stays as it is, and `result()` gives the trained one.

    Args:
        loss: the ℓ3 loss, which holds a fitted augmenter.
        images, table, pair_by, split: the data that the augmenter was fitted on, as `fit` takes it. ℓ0 on it
            keeps the U-Nets from merely pleasing the predictors.
        mode: "joint" updates both sides from one pass; "alternating" updates the U-Nets on a second pass,
            with the predictors held.
        learning_rate: of the U-Nets' own Adam.
    """

    def __init__(
        self,
        loss: EquivarianceLoss,
        images: Any,
        table: Any,
        *,
        pair_by: str | None = None,
        split: SplitSpec = None,
        mode: Literal["joint", "alternating"] = "joint",
        feedback: float = 0.01,
        learning_rate: float = 1e-4,
        device: torch.device | str = "cpu",
    ) -> None:
        if mode not in MODES:
            raise unknown("mode", mode, MODES)
        if not feedback > 0:
            raise EdtError(f"feedback is a weight above 0, not {feedback}.")
        self.loss, self.mode, self.feedback, self.device = loss, mode, feedback, device
        self.actions = copy.deepcopy(loss.augmenter.actions).to(device)
        networks = {
            axis: part
            for axis in self.actions.axes
            for part in self.actions.family(axis).parts
            if isinstance(part, UNetFamily)
        }
        if not networks:
            raise EdtError(
                f"{loss.augmenter} has no U-Net to train. Use EquivarianceLoss alone, or family='unet'."
            )
        self._weights = [
            weight.requires_grad_() for part in networks.values() for weight in part.parameters()
        ]
        self.optimiser = torch.optim.Adam(self._weights, learning_rate)
        names = tuple(loss.augmenter.factors[axis].name for axis in networks)
        self._evidence = _evidence(loss.augmenter, names, images, table, pair_by, split)

    def step(
        self,
        model: Callable[[Tensor], Outputs],
        optimiser: torch.optim.Optimizer,
        images: Tensor,
        cells: Tensor,
    ) -> Tensor:
        """Update the model, through its `optimiser`, and the U-Nets on one batch. Returns the batch's ℓ3."""
        optimiser.zero_grad()
        self.optimiser.zero_grad()
        predictors = [
            weight for group in optimiser.param_groups for weight in group["params"] if weight.requires_grad
        ]
        loss = self.loss(model, images, cells, self.actions)
        loss.backward(inputs=predictors + (self._weights if self.mode == "joint" else []))
        optimiser.step()

        own = augmenter_loss(self.actions, to_unit(images[:LAW_BATCH]), cells[:LAW_BATCH].to(self.device))
        for evidence in self._evidence:
            own = own + evidence_loss(self.actions.family(evidence.axis), evidence, ACTION_BATCH, self.device)
        # Dividing these, in place of multiplying ℓ3, lets both sides share its backward pass.
        own = own / self.feedback
        if self.mode == "alternating":
            own = own + self.loss(model, images, cells, self.actions)
        own.backward(inputs=self._weights)
        self.optimiser.step()
        return loss.detach()

    def result(self) -> Augmenter:
        """The augmenter with its U-Nets as they are now. Its summary still describes the first fit."""
        augmenter = copy.deepcopy(self.loss.augmenter)
        augmenter.load_state_dict(self.actions.state_dict())
        return augmenter


def _evidence(
    augmenter: Augmenter,
    names: tuple[str, ...],
    images: Any,
    columns: Any,
    pair_by: str | None,
    split: SplitSpec,
) -> list[Evidence]:
    source, columns = open_images(images), as_columns(columns)
    table = code_table(columns, augmenter.factors, labels=augmenter.labels, training_only=True, split=split)
    table = replace(table.real(), learned=names)
    table.require_images(len(source))
    if pair_by:
        pairs = named_column(find_column(pair_by, columns), columns)
        # A row that names no pair is paired with no other.
        ids = np.where(pairs.codes == EMPTY, len(pairs) + np.arange(table.length), pairs.codes)
        gaps = replace(table.incomplete, pair_ids=ids[table.incomplete.rows])
        table = replace(table, pair_by=(pair_by,), pair_ids=ids[table.rows], incomplete=gaps)
    require_linked(table)
    return list(draw_sample(source, with_unlabelled(table), 0, silent)[1].values())

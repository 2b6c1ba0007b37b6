"""ℓ3: acting on an image and then predicting should equal predicting and then acting."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from edt_augment import Augmenter, EdtError
from edt_augment.toolkit import Actions, Draw, Sampler, as_augmenter, listing, run, to_unit, where_active
from training_hooks.predictions import Prediction, as_prediction

# A tensor for the one label, a sequence in the order of `outputs`, or a dict by factor name.
Outputs = Tensor | Sequence[Tensor] | Mapping[str, Tensor]


class EquivarianceLoss:
    """The ℓ3 loss of a model with one output for each factor that it predicts.

    `loss(model, images, cells)` draws an action for each image. It is the error on the changed images, plus
    `consistency` times the distance between the predictions for them and the changed predictions for the
    originals. Without `cells` it is the second term alone, which needs no labels.

    Args:
        augmenter: an augmenter, or the path of its file.
        factors: the factors to act on; by default, all that are learned, labels included.
        outputs: the factors that the model's outputs stand for, in order; by default, the labels. A model
            that returns a dict names them itself.
        positions: for a regressed factor, each value's target. By default they are evenly spaced over [0, 1],
            or over one period of length 1 if the factor is cyclic.
        p: the chance that an image is changed.
    """

    def __init__(
        self,
        augmenter: Augmenter | str | os.PathLike[str],
        factors: str | Sequence[str] | None = None,
        *,
        consistency: float = 0.1,
        outputs: str | Sequence[str] | None = None,
        positions: Mapping[str, Sequence[float]] | None = None,
        p: float = 1.0,
    ) -> None:
        self.augmenter = as_augmenter(augmenter)
        self.sampler = Sampler(self.augmenter, self.augmenter.learned if factors is None else factors, p)
        if not consistency >= 0:
            raise EdtError(f"consistency is a weight, 0 or more, not {consistency}.")
        self.consistency = consistency
        names = self.augmenter.labels if outputs is None else outputs
        self.outputs = (names,) if isinstance(names, str) else tuple(names)
        self.positions = dict(positions or {})
        for name, places in self.positions.items():
            size = len(self.augmenter.factors[self.augmenter.grid.axis(name)])
            if len(places) != size:
                raise EdtError(f"{name!r} has {size} values but {len(places)} positions. Give one for each.")

    def __call__(
        self,
        model: Callable[[Tensor], Outputs],
        images: Tensor,
        cells: Tensor | None = None,
        actions: Actions | None = None,
    ) -> Tensor:
        """
        Args:
            images: (B, C, H, W), uint8 or floats in [0, 1]. The model is given floats.
            cells: (B, F) codes, in the order of `augmenter.factors`.
            actions: a copy of `augmenter.actions` to use in its place, which the gradient then reaches.
        """
        images, applier = to_unit(images), self.augmenter.applier
        if cells is None:
            if not self.consistency:
                raise EdtError("Without cells there is only the consistency term, so its weight cannot be 0.")
            known = applier.read_batch(images, self.sampler.axes)
        else:
            self._check_cells(cells, len(images))
            known = dict(enumerate(cells.to(images.device, torch.long).unbind(1)))
        draw, active = self.sampler.draw_batch(images, known)
        if actions is None:
            changed = self.sampler.apply_batch(images, draw, active)
        else:
            changed = where_active(active, run(actions.kernels(*draw), images), images)
        # One pass, or batch normalisation would tell the two halves apart.
        outputs = model(torch.cat([changed, images]) if self.consistency else changed)
        loss = self.inconsistency(outputs, draw) if self.consistency else 0
        return loss if cells is None else loss + self._error(outputs, draw)  # type: ignore[return-value]

    def inconsistency(self, outputs: Outputs, draw: Draw) -> Tensor:
        """The weighted consistency term, from outputs for the changed images and then the originals."""
        unmoved = torch.zeros_like(next(iter(draw.target.values())))
        terms = [
            prediction.inconsistency(
                *((draw.source[axis], draw.target[axis]) if axis in draw.target else (unmoved, unmoved))
            )
            for axis, prediction in self._predictions(outputs, draw).items()
        ]
        return self.consistency * torch.stack(terms).sum(0).mean()

    def _check_cells(self, cells: Tensor, count: int) -> None:
        factors = self.augmenter.factors
        if cells.shape != (count, len(factors)):
            raise EdtError(
                f"cells has shape {tuple(cells.shape)}. Give each image a code for each of "
                f"{listing(factor.name for factor in factors)}."
            )
        # Looking would stall a GPU.
        for factor, codes in zip(factors, cells.T, strict=True) if cells.is_cpu else ():
            if len(wrong := codes[(codes < 0) | (codes >= len(factor)) | (codes % 1 != 0)]):
                raise EdtError(
                    f"cells holds {wrong[0]:g} for {factor.name!r}. Give codes from 0 to {len(factor) - 1}, "
                    "as factor.code(value) does, in the order of augmenter.factors."
                )

    def _error(self, outputs: Outputs, draw: Draw) -> Tensor:
        errors = []
        for axis, prediction in self._predictions(outputs, draw).items():
            codes = draw.target.get(axis, draw.source[axis])
            errors.append(
                prediction.error(torch.cat([codes, draw.source[axis]]) if self.consistency else codes)
            )
        return torch.stack(errors).sum(0).mean()

    def _predictions(self, outputs: Any, draw: Draw) -> dict[int, Prediction]:
        if not isinstance(outputs, Mapping):
            tensors = [outputs] if isinstance(outputs, Tensor) else outputs
            if len(tensors) != len(self.outputs):
                raise EdtError(
                    f"The model gives {len(tensors)} output(s) for the factors {list(self.outputs)}. "
                    "Name them in outputs=, or return a dict by factor name."
                )
            outputs = dict(zip(self.outputs, tensors, strict=True))
        count = len(next(iter(draw.target.values()))) * (2 if self.consistency else 1)
        for name, output in outputs.items():
            if len(output) != count:
                raise EdtError(
                    f"There are {len(output)} outputs for {name!r} and {count} images. Give one for each."
                )
        axes = {name: self.augmenter.grid.axis(name) for name in outputs}
        return {
            axis: as_prediction(self.augmenter.factors[axis], outputs[name], self.positions.get(name))
            for name, axis in axes.items()
        }

"""Fitting the colour family's forms, each starting from a simpler one."""

import copy
from collections.abc import Iterator
from functools import cache, cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from edt_augment.families.base import Act
from edt_augment.families.colour import SPREAD_QUANTILES, TABLE_SIDE, ColourFamily, identity_table
from edt_augment.fitting.colour.curves import RisingCurves
from edt_augment.fitting.colour.objectives import MatchedClouds, Objective, PairedPixels
from edt_augment.fitting.descent import descend
from edt_augment.fitting.evidence import Evidence
from edt_augment.fitting.fitter import Fitter
from edt_augment.fitting.many_values import EVERY_VALUE, Rows, acting_with, for_values_in_use
from edt_augment.kernels.colour import ColourTable, Matrix, compose_affine, log_brightness

LAW_WEIGHT = 0.3
CURVE_PRIOR = 0.3
MATRIX_PRIOR = 1.0
# One form matches cells more closely than another if it gains this much, and leaves at most this share.
NOTICEABLE = 0.3 / 255
CLEARLY_CLOSER = 0.8


class ColourFitter(Fitter[ColourFamily]):
    def forms(self, evidence: Evidence) -> Iterator[ColourFamily]:
        forms = Forms(evidence)
        matrix, others = forms.matrix(), forms.with_curves()
        if isinstance(forms.objective, MatchedClouds):
            yield from _closest_first(forms.objective, matrix, others)
        else:
            yield matrix
            yield from others
        if evidence.channels == 3:
            yield forms.table(matrix)

    def refit(self, family: ColourFamily, evidence: Evidence) -> ColourFamily:
        forms = Forms(evidence)
        if family.curves:
            return forms.curves(matrix=family.matrix, levelled=family.levelled)
        return forms.table(forms.matrix()) if family.table else forms.matrix()


def _closest_first(
    clouds: MatchedClouds, matrix: ColourFamily, others: Iterator[ColourFamily]
) -> Iterator[ColourFamily]:
    """The forms, led by the simplest that matches the fitted cells about as well as any.

    The judge keeps the first form unless another is clearly better, and a few dozen held-out images cannot
    tell a matrix from a gentle curve. So the order matters: the two differ widely on unseen colours.
    """
    errors = {matrix: clouds.error(matrix)}
    if errors[matrix] > NOTICEABLE:
        errors |= {form: clouds.error(form) for form in others}
    least = min(errors.values())
    closest = next(form for form in errors if errors[form] <= max(least + NOTICEABLE, least / CLEARLY_CLOSER))
    yield closest
    yield from (form for form in errors if form is not closest)
    yield from others


class Forms:
    """Fits each form to one body of evidence, sharing the first guesses between them."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.objective: Objective = PairedPixels(evidence) if evidence.exact else MatchedClouds(evidence)
        self.values = len(evidence.factor)
        self.steps = min(240 + 10 * self.values, 1500)
        self._plain_curves: RisingCurves | None = None

    def _new(self, **parts: bool) -> ColourFamily:
        return ColourFamily(self.evidence.factor, self.evidence.channels, **parts)

    def _loss(self, act: Act, lawful: bool = False) -> Tensor:
        """The error, plus a penalty for not composing unless the form is `lawful` by construction."""
        trial = self.objective.trial(act)
        if lawful:
            return trial.error
        # Going on to a third value equals going there directly, and keeping a value changes nothing.
        third = torch.randint(self.values, trial.source.shape)
        onward, direct, kept = act(
            torch.cat([trial.moved, trial.pixels, trial.pixels]),
            torch.cat([trial.target, trial.source, trial.source]),
            torch.cat([third, third, trial.source]),
        ).chunk(3)
        return trial.error + LAW_WEIGHT * (F.l1_loss(onward, direct) + 3 * F.l1_loss(kept, trial.pixels))

    @cached_property
    def _guesses(self) -> tuple[Tensor, Tensor]:
        """Matrices in and out, chained along shared groups from the value with the richest colours."""
        channels, objective = self.evidence.channels, self.objective
        richness = [objective.colours(code).cov().reshape(channels, -1).det() for code in range(self.values)]
        into = torch.eye(channels, channels + 1).repeat(self.values, 1, 1)
        out = into.clone()
        for known, new in self.evidence.spanning_links(int(torch.stack(richness).argmax())):
            into[new] = compose_affine(into[known], objective.first_guess(new, known))
            out[new] = compose_affine(objective.first_guess(known, new), out[known])
        return into, out

    def matrix(self) -> ColourFamily:
        family = self._new(matrix=True)
        family.matrix_in.data, family.matrix_out.data = (guess.clone() for guess in self._guesses)
        descend(family.parameters(), lambda: self._loss(family), self.steps, rate=0.01)
        return family

    def _mixes_channels(self) -> bool:
        """Whether the matrices are too far from diagonal for descent from the identity to find them."""
        linear = torch.cat(self._guesses)[..., :-1]
        return bool((linear.diagonal(dim1=1, dim2=2) < 0.5 * linear.abs().amax(-1)).any())

    def with_curves(self) -> Iterator[ColourFamily]:
        yield self.curves()
        if self.evidence.exact:
            yield self.curves(levelled=True)
        if self.evidence.channels > 1:
            yield self.curves(matrix=True)

    def curves(self, matrix: bool = False, levelled: bool = False) -> ColourFamily:
        family = self._new(curves=True, matrix=matrix, levelled=levelled)
        curves = RisingCurves(self.values, self.evidence.channels)
        if matrix and self._mixes_channels():
            family.matrix_in.data, family.matrix_out.data = (guess.clone() for guess in self._guesses)
        elif self._plain_curves is not None:
            curves = copy.deepcopy(self._plain_curves)
        start = {name: value.detach().clone() for name, value in family.named_parameters()}
        # Matrices and levelling are far more sensitive than the curves, so they move in smaller steps.
        changes = {name: torch.zeros_like(value, requires_grad=True) for name, value in start.items()}
        if levelled:
            brightness = log_brightness(self.evidence.images.float())
            start["levelling"][:, 1] = torch.stack(
                [brightness[self.evidence.values == v].median() for v in range(self.values)]
            )

        def state(rows: Rows) -> dict[str, Tensor]:
            tables = dict(zip(("curves_in", "curves_out"), curves(rows), strict=True))
            return tables | {name: (start[name] + 0.2 * change)[rows] for name, change in changes.items()}

        def loss() -> Tensor:
            prior = CURVE_PRIOR * curves.penalty() + MATRIX_PRIOR * sum(
                c.square().sum() for c in changes.values()
            )
            error = self._loss(acting_with(family, state), lawful=not matrix)
            return error + (self.objective.noise + 1e-5) * prior / self.values

        descend([*curves.parameters(), *changes.values()], loss, self.steps * (2 + matrix) // 2, rate=0.05)
        family.load_state_dict(state(EVERY_VALUE), strict=False)
        if levelled:
            self._measure_spread(family)
        elif not matrix:
            self._plain_curves = curves
        return family

    @torch.no_grad()
    def _measure_spread(self, family: ColourFamily) -> None:
        """How much brighter or darker than predicted the real images of each value are."""
        first, second = self.evidence.draw_pairs(max(1024, 64 * self.values))
        before, after = (self.evidence.points[:, :, ::4, ::4][rows].float() for rows in (first, second))
        target = self.evidence.values[second]
        excess = log_brightness(after) - log_brightness(family(before, self.evidence.values[first], target))
        # The outer twentieths are left out: that is where mismatched pairs fall.
        shares = torch.linspace(0.05, 0.95, SPREAD_QUANTILES)
        for value in target.unique():
            family.spread[value] = excess[target == value].quantile(shares)

    def table(self, matrix: ColourFamily) -> ColourFamily:
        family = self._new(table=True)
        nodes = identity_table(TABLE_SIDE).flatten(2).expand(self.values, -1, -1, -1)
        # The frame is shrunk into the middle of the cube, to leave room for colours that a value lacks.
        shrink, grow = torch.eye(3, 4) * 0.6, torch.eye(3, 4) / 0.6
        shrink[:, 3], grow[:, 3] = 0.2, -0.2 / 0.6
        with torch.no_grad():
            ways = compose_affine(shrink, matrix.matrix_in), compose_affine(matrix.matrix_out, grow)
            start = torch.stack([Matrix(way)(nodes) for way in ways], 1).flatten(1, 2)
        start = start.unflatten(-1, (TABLE_SIDE, TABLE_SIDE))
        # Coarse grids carry what is learned to colours that the data does not hold.
        changes = [
            torch.zeros(self.values, 6, side, side, side, requires_grad=True) for side in (3, 5, TABLE_SIDE)
        ]

        def state(rows: Rows) -> dict[str, Tensor]:
            tables = start[rows] + sum(_at_table_nodes(change[rows]) for change in changes)
            return dict(zip(("table_in", "table_out"), tables.clamp(0, 1).chunk(2, 1), strict=True))

        def in_two_steps(rows: Rows) -> Act:
            # A batch has fewer pixels than a folded table has nodes.
            into, out = state(rows).values()
            return lambda pixels, source, target: ColourTable(out[target])(ColourTable(into[source])(pixels))

        def loss() -> Tensor:
            prior = sum(change.square().sum() for change in changes) / self.values
            error = self._loss(for_values_in_use(in_two_steps, self.values))
            return error + (0.05 * self.objective.noise + 1e-5) * prior

        descend(changes, loss, self.steps, rate=0.01)
        family.load_state_dict(state(EVERY_VALUE))
        return family


def _at_table_nodes(grid: Tensor) -> Tensor:
    """Trilinear interpolation as a matrix product, which has a faster gradient than `interpolate`."""
    side = grid.shape[-1]
    if side == TABLE_SIDE:
        return grid
    return (grid.flatten(2) @ _trilinear_weights(side)).unflatten(2, (TABLE_SIDE,) * 3)


@cache
def _trilinear_weights(side: int) -> Tensor:
    along_one = F.interpolate(torch.eye(side)[None], TABLE_SIDE, mode="linear", align_corners=True)[0]
    return along_one.kron(along_one).kron(along_one)

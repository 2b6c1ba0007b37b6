"""Fitting the colour family's forms, each starting from a simpler one."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.func import functional_call

from edt_augment.families.base import Act
from edt_augment.families.colour import SPREAD_QUANTILES, TABLE_SIDE, ColourFamily, identity_table
from edt_augment.fitting.colour.curves import RisingCurves
from edt_augment.fitting.colour.links import reverse
from edt_augment.fitting.colour.objectives import MatchedClouds, PairedPixels, objective_for
from edt_augment.fitting.colour.rules import Rules
from edt_augment.fitting.colour.settling import settle
from edt_augment.fitting.colour.statistics import power
from edt_augment.fitting.evidence import Evidence
from edt_augment.fitting.fitter import Fitter
from edt_augment.fitting.judge import unchanged
from edt_augment.kernels.colour import ColourTable, Matrix, compose_affine, log_brightness

CURVE_PRIOR = 0.25
# A matrix beside curves is held to the identity far more firmly than one that stands alone.
MATRIX_PRIOR, MIXING_PRIOR = 0.1, 25.0
# The most steps in each round of a fit. The measure of the error adapts before each.
ROUNDS = 15, 100
# One form matches cells more closely than another if it gains this share of the sampling noise, and leaves
# at most this share of the other's error.
NOTICEABLE, CLEARLY_CLOSER = 0.04, 0.75
# A matrix that leaves this much, and this share of the change, shows that the cells share no fine structure.
FAR_OFF, FAR_SHARE = 2 / 255, 0.3


class ColourFitter(Fitter[ColourFamily]):
    def forms(self, evidence: Evidence) -> Iterator[ColourFamily]:
        forms = Forms(evidence)
        matrix, others = forms.matrix(), forms.with_curves()
        if isinstance(forms.objective, MatchedClouds):
            yield from _closest_first(forms, matrix, others)
        else:
            yield matrix
            yield from others
        if evidence.channels == 3:
            yield forms.table(matrix)

    def refit(self, family: ColourFamily, evidence: Evidence) -> ColourFamily:
        forms = Forms(evidence)
        if family.curves:
            forms.survey()
            return forms.curves(matrix=family.matrix, levelled=family.levelled)
        return forms.table(forms.matrix()) if family.table else forms.matrix()


def _closest_first(
    forms: "Forms", matrix: ColourFamily, others: Iterator[ColourFamily]
) -> Iterator[ColourFamily]:
    """The forms, led by the simplest that matches the fitted cells about as well as any.

    The judge keeps the first form unless another is clearly better, and a few dozen held-out images cannot
    tell a matrix from a gentle curve. So the order matters: the two differ widely on unseen colours.
    """
    errors = {matrix: forms.error(matrix)}
    if errors[matrix] > NOTICEABLE * forms.objective.noise:
        errors |= {form: forms.error(form) for form in others}
    yield (closest := forms.first_close(errors))
    yield from (form for form in errors if form is not closest)
    yield from others


class Forms:
    """Fits each form to one body of evidence, sharing the first guesses between them."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence, self.values = evidence, len(evidence.factor)
        self.objective = objective_for(evidence)
        # Exact pairs show for themselves what becomes of an edge.
        self.rules = Rules(evidence, keeps_edges=isinstance(self.objective, MatchedClouds))
        self._plain_curves: RisingCurves | None = None

    def _new(self, **parts: bool) -> ColourFamily:
        return ColourFamily(self.evidence.factor, self.evidence.channels, **parts)

    @torch.no_grad()
    def error(self, act: Act) -> float:
        """What `act` leaves on the fitted data."""
        self.objective.adapt(act)
        return float(self.objective.error(act) + self.rules.erasure(act))

    def first_close(self, errors: dict[ColourFamily, float]) -> ColourFamily:
        """The first that no other clearly beats."""
        least = min(errors.values())
        enough = max(least + NOTICEABLE * self.objective.noise, least / CLEARLY_CLOSER)
        return next(form for form, error in errors.items() if error <= enough)

    def _minimise(
        self,
        parameters: Sequence[Tensor],
        action: Callable[[], Act],
        prior: Callable[[], Tensor],
        lawful: bool = False,
        rounds: Sequence[int] = ROUNDS,
    ) -> None:
        """Fit the parameters of `action()`. A `lawful` form composes by construction."""

        def loss() -> Tensor:
            act = action()
            total = self.objective.error(act) + self.rules.erasure(act) + prior() / self.values
            return total if lawful else total + self.rules.lawlessness(act)

        for steps in rounds:
            self.objective.adapt(action())
            settle(parameters, loss, steps)

    @cached_property
    def _moments(self) -> Tensor:
        """(V, C + 1, C + 1) second moments of each value's colours, with a constant 1."""
        colours, source = F.pad(self.objective.colours, (0, 0, 0, 1), value=1.0), self.objective.links.source
        moments = colours @ colours.mT / colours.shape[-1]
        sums = moments.new_zeros(self.values, *moments.shape[1:]).index_add(0, source, moments)
        return sums / sums[:, -1:, -1:].clamp_min(1)

    @cached_property
    def _guesses(self) -> Tensor:
        return self._chained(self.objective.first_guesses())

    def _chained(self, there: Tensor) -> Tensor:
        """(2, V, C, C + 1) matrices in and out from the links' own, starting at the richest colours."""
        links = self.objective.links
        back, richness = reverse(there), (self._moments + 1e-5 * torch.eye(there.shape[-1])).logdet()
        into, out = guesses = self._identities()
        for link in links.tree(int(richness.argmax())):
            known, new = links.source[link], links.target[link]
            into[new] = compose_affine(into[known], back[link])
            out[new] = compose_affine(there[link], out[known])
        return guesses

    def _identities(self) -> Tensor:
        return torch.eye(self.evidence.channels, self.evidence.channels + 1).repeat(2, self.values, 1, 1)

    def _step_shapes(self, into: Tensor) -> Tensor:
        """(2, V, C + 1, C + 1) factors with which a step in any direction moves colours about as far."""
        square = torch.cat([into, torch.eye(into.shape[-1])[-1].expand(self.values, 1, -1)], 1)
        moments = torch.stack([self._moments, square @ self._moments @ square.mT])
        return 0.1 * power(moments + 1e-3 * torch.eye(into.shape[-1]), -0.5)

    def survey(self) -> Tensor:
        """Matrices to start from. If even they leave cells far apart, every later fit matches coarsely."""
        if not isinstance(self.objective, MatchedClouds):
            return self._guesses
        errors: dict[ColourFamily, float] = {}
        # Means and covariances mislead where the cells show things in other shares.
        for start in (self._guesses, self._chained(self.objective.matching_extremes())):
            rough = self._matrix_from(start, ROUNDS[:1])
            errors[rough] = self.error(rough)
            if errors[rough] <= NOTICEABLE * self.objective.noise:
                break
        best = self.first_close(errors)
        if errors[best] > max(FAR_OFF, FAR_SHARE * self.error(unchanged)):
            self.objective.coarsen()
        return torch.stack([best.matrix_in, best.matrix_out]).detach()

    def matrix(self) -> ColourFamily:
        return self._matrix_from(self.survey(), ROUNDS[1:])

    def _matrix_from(self, start: Tensor, rounds: Sequence[int] = ROUNDS) -> ColourFamily:
        family, shapes = self._new(matrix=True), self._step_shapes(start[0])
        steps = torch.zeros_like(start, requires_grad=True)

        def state() -> dict[str, Tensor]:
            return dict(zip(("matrix_in", "matrix_out"), start + steps @ shapes, strict=True))

        def prior() -> Tensor:
            return MATRIX_PRIOR * self.objective.noise * (steps @ shapes).square().sum()

        self._minimise([steps], lambda: _acting(family, state()), prior, rounds=rounds)
        family.load_state_dict(state())
        return family

    def _mixes_channels(self) -> bool:
        """Whether the matrices are too far from diagonal for descent from the identity to find them."""
        linear = self._guesses.flatten(0, 1)[..., :-1]
        return bool((linear.diagonal(dim1=1, dim2=2) < 0.5 * linear.abs().amax(-1)).any())

    def with_curves(self) -> Iterator[ColourFamily]:
        yield self.curves()
        if isinstance(self.objective, PairedPixels):
            yield self.curves(levelled=True)
        if self.evidence.channels > 1:
            yield self.curves(matrix=True)

    def curves(self, matrix: bool = False, levelled: bool = False) -> ColourFamily:
        family, curves = (
            self._new(curves=True, matrix=matrix),
            RisingCurves(self.values, self.evidence.channels),
        )
        start = self._identities()
        if matrix and self._mixes_channels():
            start = self._guesses
        elif self._plain_curves is not None:
            curves = copy.deepcopy(self._plain_curves)
        shapes, steps = self._step_shapes(start[0]), torch.zeros_like(start, requires_grad=True)
        changes, usual = torch.zeros(self.values, 2, requires_grad=True), torch.zeros(self.values, 2)
        brightness = self.objective.brightness if isinstance(self.objective, PairedPixels) else None
        if levelled and brightness is not None:
            usual[self.objective.links.source, 1] = brightness.flatten(1).median(1).values

        def state() -> dict[str, Tensor]:
            tables = dict(zip(("curves_in", "curves_out"), curves(), strict=True))
            if matrix:
                tables["matrix_in"], tables["matrix_out"] = start + steps @ shapes
            return tables

        def action() -> Act:
            act = _acting(family, state())
            if not levelled or brightness is None:
                return act
            # A link's pixels come from many images, so the family cannot measure their brightness itself.
            pull, level = (usual + changes)[self.objective.links.source].T[..., None, None]
            exposure = (pull * (level - brightness)).exp()[:, :, None]
            return lambda pixels, source, target: act(pixels * exposure, source, target)

        def prior() -> Tensor:
            others = MIXING_PRIOR * (steps @ shapes).square().sum() + changes.square().sum()
            return (self.objective.noise + 1e-5) * (CURVE_PRIOR * curves.penalty() + others)

        self._minimise([*curves.parameters(), steps, changes], action, prior, lawful=not matrix)
        result = self._new(curves=True, matrix=matrix, levelled=levelled)
        result.load_state_dict(state() | {"levelling": usual + changes}, strict=False)
        if levelled:
            self._measure_spread(result)
        elif not matrix:
            self._plain_curves = curves
        return result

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

        def tables() -> tuple[Tensor, ...]:
            return (start + sum(_at_table_nodes(change) for change in changes)).clamp(0, 1).chunk(2, 1)

        def in_two_steps() -> Act:
            # A link has fewer pixels than a folded table has nodes.
            into, out = tables()
            return lambda pixels, source, target: ColourTable(out[target])(ColourTable(into[source])(pixels))

        def prior() -> Tensor:
            return (0.05 * self.objective.noise + 1e-5) * torch.cat(
                [c.flatten() for c in changes]
            ).square().sum()

        self._minimise(changes, in_two_steps, prior, rounds=(50,))
        family.load_state_dict(dict(zip(("table_in", "table_out"), tables(), strict=True)))
        return family


def _acting(family: ColourFamily, state: dict[str, Tensor]) -> Act:
    return lambda *arguments: functional_call(family, state, arguments, tie_weights=False)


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

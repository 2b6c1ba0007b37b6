"""The search for the most invariant model that validates."""

import math
from copy import deepcopy
from numbers import Integral
from operator import length_hint

from torch import nn

from edt_augment import EdtError
from edt_augment.toolkit import seeded_training, warn_of
from training_hooks.cg.lessons import Lessons, Loader, Loss
from training_hooks.cg.pruning import candidates, cg_layers, free_weights
from training_hooks.cg.result import CGResult, Row, conclude, named, shared_sets
from training_hooks.cg.score import Score
from training_hooks.cg.tying import closest_ties, sequence_layers, tie, ties_of, untied

ROUNDS, FEWEST_STEPS, MOST_REPEATS = 6, 20, 4


def train_cg(
    model: nn.Module,
    train_loader: Loader,
    val_loader: Loader,
    loss: Loss | None = None,
    *,
    tolerance: float = 0.1,
    steps: int | None = None,
    lr: float | None = None,
    seed: int = 0,
    verbose: bool = True,
) -> CGResult:
    """Train a copy of a model of CG layers, and keep every invariance that the validation data allow.

    The copy is trained freely, which sets the bar. Each invariance is then imposed exactly, by pruning or
    tying, and kept if training brings the model back to the bar. The most invariant model is trained on.

    Args:
        model: any module with `CGConv2d`, `CGLinear` or `CGSequence` layers. It is left as it is.
        train_loader, val_loader: batches of (inputs, targets), without random flips, turns or reordering.
        loss: takes outputs and targets. By default, the cross-entropy of logits and class numbers.
        tolerance: for classes, how much validation accuracy the groups may cost; ties may cost a tenth of
            that, and nothing may lose much of any one class. Otherwise, the share by which the loss may rise.
        steps: training steps before the search, and again after it. By default two epochs, or 1,000 if more.
        lr: the peak learning rate. By default 8e-3 for classes, and otherwise 2.5e-3.
        seed: of the shuffling and dropout. Torch's own random stream is left as it is.
        verbose: print the table.
    """
    if not isinstance(model, nn.Module) or not (layers := cg_layers(model)):
        raise EdtError(
            f"{type(model).__name__} has no CGLinear, CGConv2d or CGSequence layer. "
            "For an ordinary network, use edt_augment.select_invariance."
        )
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise EdtError("The model is frozen, so there is nothing to train. Call its requires_grad_().")
    if loss is not None and not callable(loss):
        raise TypeError(f"loss must be a function, such as torch.nn.functional.mse_loss, got {loss!r}.")
    if steps is None:
        steps = max(1000, 2 * length_hint(train_loader))
    if not (
        isinstance(steps, Integral) and steps >= 1 and 0 <= tolerance < math.inf and (lr is None or lr > 0)
    ):
        raise EdtError(
            f"Need whole steps >= 1, tolerance >= 0 and lr > 0; got {steps}, {tolerance} and {lr}."
        )
    if not isinstance(seed, Integral):
        raise EdtError(f"seed is a whole number, not {seed!r}.")
    with seeded_training(int(seed), layers[0].coefficients.device):
        model = deepcopy(model)
        lessons = Lessons(model, train_loader, val_loader, loss, lr)
        search = _Search(model, lessons, steps, tolerance)
        search.start()
        search.bar.require_learning()
        for length in sequence_layers(model):
            search.tie_positions(length)
        search.keep_groups()
        search.straighten()
        search.train_on()
        inputs, _ = next(lessons.validation_batches())
        found, notes = conclude(search.model, search.kept, search.score, search.rows, inputs)
    warn_of(notes)
    if verbose:
        print(found)
    return found


class _Search:
    """Holds the most invariant model so far whose score reaches `bar`, the best that any model has had."""

    bar: Score
    score: Score

    def __init__(self, model: nn.Module, lessons: Lessons, steps: int, tolerance: float) -> None:
        self.model, self.lessons, self.steps, self.tolerance = model, lessons, steps, tolerance
        # A group may slow learning, so accuracy gets some slack there. A right tie makes it easier.
        self.tie_tolerance = tolerance / 10 if lessons.classifies else tolerance
        self.kept: tuple[str, ...] = ()
        self.linear = False
        self.rows: list[Row] = []

    def start(self) -> None:
        """Set the bar. A sequence model is also trained with all its positions tied from the start.

        That avoids poor optima, which the free model may never leave.
        """
        if not (whole := tuple(tuple(range(length)) for length in sequence_layers(self.model))):
            self._train_freely()
            return
        tied = deepcopy(self.model)
        for positions in whole:
            tie(tied, len(positions), (positions,))
        self.bar = score = self.lessons.train(tied, self.steps)
        if not score.is_perfect:
            self._train_freely()
            if self.bar.judge(score, self.tie_tolerance)[0] == "allowed":
                # The free model may just be stuck, so it gets a second start from the tied one.
                first = self.model, self.bar
                self.model = untied(tied, like=self.model)
                self._train_freely()
                self.model, self.bar = max(first, (self.model, self.bar), key=lambda pair: pair[1].merit)
                self.score = self.bar
        verdict, _ = self.bar.judge(score, self.tie_tolerance)
        self._record(named(whole), self.steps, tied, score, verdict)

    def _train_freely(self) -> None:
        """A loss that still halves would set too low a bar, so its training is repeated."""
        score, spent = self.lessons.train(self.model, self.steps), self.steps
        for _ in range(0 if self.lessons.classifies else MOST_REPEATS):
            if score.is_perfect:
                break
            last, again = score, self.lessons.train(model := deepcopy(self.model), self.steps)
            spent += self.steps
            if again.loss < last.loss:
                self.model, score = model, again
            if again.loss > last.loss / 2:
                break
        self.bar = self.score = score
        self.rows.append(("nothing", str(spent), str(score), "sets the bar"))

    def tie_positions(self, length: int) -> None:
        """Find the fewest sets that validate: double their number until it does, then halve the gap."""
        self._guard_against_overfitting(length)
        too_few, enough = 0, len(ties_of(self.model, length))
        while enough - too_few > 1:
            count = min(max(2 * too_few, 1), (too_few + enough) // 2)
            if self._try(*self._tied(length, count), self.tie_tolerance, self.kept):
                enough = count
            else:
                too_few = count

    def _guard_against_overfitting(self, length: int) -> None:
        """A free model that overfits would let any tie pass. One with a few sets then makes a better bar."""
        present = len(ties_of(self.model, length))
        if present > 3 and not self.bar.is_perfect:
            name, model = self._tied(length, math.isqrt(present) + 1)
            score = self.lessons.train(model, self.steps)
            if score.judge(self.bar, self.tie_tolerance)[0] != "allowed" and score.merit > self.bar.merit:
                self._record(name, self.steps, model, score, "allowed")

    def _tied(self, length: int, count: int) -> tuple[str, nn.Module]:
        """The name of the closest ties into `count` sets, and a copy of the model that has them."""
        ties = closest_ties(self.model, length, count, self.lessons.validation_batches())
        tie(model := deepcopy(self.model), length, ties)
        return named(shared_sets(ties)), model

    def keep_groups(self) -> None:
        """Add the candidates one by one, the one that prunes most first."""
        for name in sorted(candidates(self.model), key=lambda name: free_weights(self.model, [name])):
            kept = (*self.kept, name)
            if free_weights(self.model, kept) == free_weights(self.model, self.kept):
                self.kept = kept
                self.rows.append((named(kept), "0", str(self.score), "prunes no more"))
            elif self._try(named(kept), deepcopy(self.model), self.tolerance, kept):
                self.kept = kept

    def straighten(self) -> None:
        """Where numbers are predicted from a sequence, prefer a model that is linear in its features.

        Ties alone leave the later layers free to bend wherever the training data has no samples.
        """
        if sequence_layers(self.model) and not self.lessons.classifies:
            self.linear = self._try("and linear", deepcopy(self.model), self.tolerance, self.kept, True)

    def _try(
        self, name: str, model: nn.Module, tolerance: float, kept: tuple[str, ...], linear: bool = False
    ) -> bool:
        """Train in rounds of doubling length, until the model is allowed or has no hope of it."""
        steps, spent, last = max(FEWEST_STEPS, self.steps >> (ROUNDS - 1)), 0, -math.inf
        # A loss is noisy after a short round, so it is always given the chance to fall e-fold in each.
        least_gain = 0 if self.lessons.classifies else 1
        for left in reversed(range(ROUNDS)):
            score, spent = self.lessons.train(model, steps, kept, linear), spent + steps
            verdict, shortfall = self.bar.judge(score, tolerance, last_round=not left)
            # It is given up if the last gain, made again in each round that is left, would not do.
            if verdict == "allowed" or shortfall > max(score.merit - last, least_gain) * left:
                break
            steps, last = 2 * steps, score.merit
        self._record(name, spent, model, score, verdict)
        return verdict == "allowed"

    def _record(self, name: str, steps: int, model: nn.Module, score: Score, verdict: str) -> None:
        self.rows.append((name, str(steps), str(score), verdict))
        if verdict == "allowed":
            self.model, self.score = model, score
            self.bar = max(self.bar, score, key=lambda it: it.merit)

    def train_on(self) -> None:
        score = self.lessons.train(model := deepcopy(self.model), self.steps, self.kept, self.linear)
        if (score.merit, -score.loss) >= (self.score.merit, -self.score.loss):
            self.model, self.score = model, score

"""What `train_cg` returns, and how it names invariances."""

from dataclasses import dataclass, field

from torch import Tensor, nn

from training_hooks.cg.leaks import ROUNDING, group_leak, tie_leak
from training_hooks.cg.pruning import candidates
from training_hooks.cg.score import Score
from training_hooks.cg.tying import Ties, sequence_layers, ties_of

Invariance = str | tuple[int, ...]
# What was tried, the steps that it took, its score and the verdict.
Row = tuple[str, str, str, str]


@dataclass(frozen=True)
class CGResult:
    """What `train_cg` found. Printing it gives the table of what was tried.

    Attributes:
        model: the trained copy, in eval mode.
        invariances: the names of the groups that it kept, and a tuple for each set of positions that it tied.
        loss, accuracy: its validation figures. The accuracy is None unless the targets are classes.
    """

    model: nn.Module = field(repr=False)
    invariances: tuple[Invariance, ...]
    loss: float
    accuracy: float | None
    table: str = field(repr=False)

    def __str__(self) -> str:
        return self.table


def conclude(
    model: nn.Module, kept: tuple[str, ...], score: Score, tried: list[Row], inputs: Tensor
) -> tuple[CGResult, list[str]]:
    """The result, and a note on each invariance that the rest of the network breaks on `inputs`."""
    leaks: dict[Invariance, float | None] = {
        name: group_leak(model, inputs, group) for name, group in candidates(model).items() if name in kept
    }
    for length in sequence_layers(model):
        leaks |= {tied: tie_leak(model, inputs, length, tied) for tied in shared_sets(ties_of(model, length))}
    broken = {name: leak for name, leak in leaks.items() if leak is not None and leak > ROUNDING}
    notes = [
        f"The CG layers kept {named((name,))}, but the whole network did not: its outputs change by "
        f"{leak:.1%}. Look for a layer that tells positions or channels apart, such as an ordinary "
        "convolution, a flattened map, or a 2×2 pool on an odd map."
        for name, leak in broken.items()
    ]
    invariances = tuple(name for name in leaks if name not in broken)
    rows = [("Invariant to", "Steps", "Validation", "Verdict"), *tried]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    lines.append(f"Kept: {named(invariances)}. Trained on, it validates at {score}.")
    if unchecked := tuple(name for name, leak in leaks.items() if leak is None):
        lines.append(f"Not checked on the whole network, whose inputs it does not fit: {named(unchecked)}.")
    return CGResult(model, invariances, score.loss, score.accuracy, "\n".join(lines)), notes


def shared_sets(ties: Ties) -> Ties:
    return tuple(positions for positions in ties if len(positions) > 1)


def named(invariances: tuple[Invariance, ...]) -> str:
    return "+".join(name if isinstance(name, str) else _positions(name) for name in invariances) or "nothing"


def _positions(positions: tuple[int, ...]) -> str:
    if len(positions) > 2 and positions[-1] - positions[0] == len(positions) - 1:
        return f"{{{positions[0]}..{positions[-1]}}}"
    return "{" + ",".join(map(str, positions)) + "}"

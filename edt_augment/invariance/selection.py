"""Finding the largest set of invariances that the labels allow."""

from collections.abc import Iterator
from copy import deepcopy
from operator import length_hint

from torch import nn

from edt_augment._support.errors import EdtError
from edt_augment.invariance.candidates import Candidates, subgroups
from edt_augment.invariance.head import GInvariantHead
from edt_augment.invariance.trial import Loader, Trial
from edt_augment.invariance.verdicts import Selection, judge
from edt_augment.swapping import Normalisation, Statistic, SwappedModel
from edt_augment.swapping.backbone import unwrapped


def select_invariance(
    model: nn.Module,
    train_loader: Loader,
    val_loader: Loader,
    candidates: Candidates = ("rot90", "hflip", "rgb"),
    *,
    tolerance: float = 0.1,
    steps: int | None = None,
    lr: float = 1e-3,
    mean: Statistic = None,
    std: Statistic = None,
    verbose: bool = True,
) -> Selection:
    """Find the largest set of `candidates` that the labels allow, and train a model that is invariant to it.

    A copy of `model` gets one classifier for each subset of the candidates, and all are trained together. The
    most invariant subset that validates about as well as the best is chosen, and its classifier is trained on
    alone. A training step costs one plain pass; validation runs the whole orbit. `model` is left as it is.

    Args:
        model: a timm model, or any module that ends in a `Linear`, with one output per class.
        train_loader, val_loader: batches of (images, integer labels), without random flips or turns.
        candidates: names of image groups, or a mapping from your own names to `Group`s of one degree.
        tolerance: how much validation accuracy an invariance may cost in the first stage, where the more
            invariant classifiers learn more slowly. One that loses much of any one class is always refused.
        steps: training steps in each of the two stages. By default three epochs, and at least 300.
        lr: AdamW's peak learning rate.
        mean, std: as for `GInvariantHead.swap`.
        verbose: print the table.
    """
    if isinstance(unwrapped(model), SwappedModel):
        raise EdtError("This model is already swapped. Pass the plain model, or this one's .unswapped.")
    if steps is None:
        steps = max(300, 3 * length_hint(train_loader))
    if steps < 1 or not 0 <= tolerance < 1:
        raise EdtError(
            f"Need steps >= 1 and a tolerance in [0, 1), such as 0.1; got {steps} and {tolerance}."
        )
    if isinstance(train_loader, Iterator) or isinstance(val_loader, Iterator):
        raise TypeError("The loaders are read more than once: pass DataLoaders or lists, not iterators.")
    options = subgroups(candidates)
    normalisation = Normalisation.of(model, mean, std)

    trial = Trial(deepcopy(model), list(options.values()), normalisation, val_loader)
    trial.train(train_loader, steps, lr)
    rows = judge(options, *trial.validate(val_loader), tolerance)
    chosen = [row.verdict for row in rows].index("chosen")

    trial.keep_only(chosen)
    trial.train(train_loader, steps, lr)
    correct, _ = trial.validate(val_loader)

    names = rows[chosen].invariances
    group = options[names]
    swapped = GInvariantHead.swap(trial.network.eval(), group, mean=mean, std=std)
    selection = Selection(names, group, swapped, float(correct.mean()), tuple(rows))
    if verbose:
        print(selection)
    return selection

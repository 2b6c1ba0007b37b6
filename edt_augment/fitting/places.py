"""Teaching a reader of a continuous factor where an image lies within the bin that it names."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from edt_augment.algebra import Factor
from edt_augment.algebra.scale import TICK_BITS
from edt_augment.fitting.examples import Examples
from edt_augment.model.reader import Reader

# The pull of each bin's regression towards the bin's middle, as a number of examples.
RIDGE = 1.0
# In bins. Images from further away are left out, or one that may be dawn or dusk would be read as noon.
REACH = 1.5


def binned(examples: Examples, axis: int, factor: Factor) -> Examples:
    """With one factor's exact codes as its bins."""
    cells = examples.cells.clone()
    cells[:, axis] = factor.coarse(cells[:, axis])
    return replace(examples, cells=cells)


@torch.no_grad()
def set_places(reader: Reader, axis: int, factor: Factor, train: Examples, held_out: Examples) -> float:
    """Regress the place on the hidden layer, bin by bin. Returns the share read to within half a bin."""
    hidden, bins, offsets = _readings(reader, axis, factor, train)
    weights = torch.zeros(len(factor), hidden.shape[1], dtype=torch.float64)
    for code in range(len(factor)):
        rows = (bins == code) & (offsets.abs() <= REACH)
        inputs, wanted = hidden[rows].double(), offsets[rows].double()
        weights[code] = torch.linalg.solve(
            inputs.T @ inputs + RIDGE * torch.eye(inputs.shape[1]), wanted @ inputs
        )
    reader.places, reader.settings["numbers"] = weights.float(), True
    hidden, bins, offsets = _readings(reader, axis, factor, held_out)
    return float((((hidden * reader.places[bins]).sum(1) - offsets).abs() <= 0.5).float().mean())


def _readings(reader: Reader, axis: int, factor: Factor, examples: Examples) -> tuple[Tensor, Tensor, Tensor]:
    """The hidden layer with a constant, the bins read, and how far the truth is from their middles."""
    hidden, count = reader.hidden(examples.features(reader)).relu(), len(factor)
    bins = reader.output(hidden).argmax(1)
    offsets = (examples.cells[:, axis] - count) / (1 << TICK_BITS) - 1.5 - bins
    if factor.scale and not factor.scale.margin:
        offsets = (offsets + count / 2) % count - count / 2
    return F.pad(hidden, (0, 1), value=1), bins, offsets

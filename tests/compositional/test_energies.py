"""The sums over cells, against the same sums written out for every image and cell."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from edt_augment.compositional.energies import cell_loss, cell_totals, class_logits


@given(st.integers(0, 2**31), st.integers(1, 5), st.integers(1, 5), st.floats(-500, 500))
def test_sums_over_cells_equal_their_definitions_at_any_offset(seed, classes, domains, offset):
    torch.manual_seed(seed)
    by_class, by_domain = 4 * torch.randn(6, classes) + offset, 4 * torch.randn(6, domains) - offset
    labels, sources, weights = torch.randint(classes, (6,)), torch.randint(domains, (6,)), torch.rand(6)
    table = torch.randn(classes, domains).where(torch.rand(classes, domains) < 0.5, -torch.inf)
    table[labels, sources] = 0
    scores = by_class[:, :, None] + by_domain[:, None]
    cells = (scores + table).flatten(1)
    close = {"atol": 2e-3, "rtol": 1e-4}

    expected = (scores + table).logsumexp(2).softmax(1)
    torch.testing.assert_close(class_logits(by_class, by_domain, table).softmax(1), expected, **close)
    expected = torch.nn.functional.cross_entropy(cells, labels * domains + sources, reduction="none")
    torch.testing.assert_close(cell_loss(by_class, by_domain, table, labels, sources), expected, **close)
    expected = (scores + (weights.log() - cells.logsumexp(1))[:, None, None]).logsumexp(0)
    torch.testing.assert_close(cell_totals(by_class, by_domain, table, weights), expected, **close)

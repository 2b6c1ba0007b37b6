import numpy as np

from tests.benchmarks import sprites


def test_the_renderer_draws_the_real_images(public_data):
    assert min(sprites.fidelity().values()) > 0.98


def test_paths_and_unseen_cells_split_the_grid():
    seen = sprites.paths(seed=0)
    rest = sprites.unseen(seen)
    assert len(seen) == 830
    assert (
        len(np.unique(seen, axis=0)) + len(rest) == len(np.unique(np.vstack([seen, rest]), axis=0)) == 184_320
    )

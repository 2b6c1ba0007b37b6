import numpy as np

from tests.benchmarks import sprites
from tests.benchmarks.public_data import archive


def test_the_renderer_draws_the_real_images(public_data):
    real = archive("dsprites_random20k")
    drawn = np.stack([sprites.draw(shape - 1, *pose) for shape, *pose in real["latents_values"][::10]])
    overlaps = sprites.overlap(drawn, real["x"][::10] * 255)
    for shape in range(3):
        assert overlaps[real["latents_classes"][::10, 0] == shape].mean() > 0.98


def test_paths_and_unseen_cells_split_the_grid():
    seen = sprites.paths(seed=0)
    rest = sprites.unseen(seen)
    assert len(seen) == 830
    assert (
        len(np.unique(seen, axis=0)) + len(rest) == len(np.unique(np.vstack([seen, rest]), axis=0)) == 184_320
    )

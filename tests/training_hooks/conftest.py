import pytest
import torch

from edt_augment.demo import demo_data


@pytest.fixture(scope="session")
def demo_samples(demo_augmenter):
    """Training and test samples of the demo data: a float image, a class index and the colour."""
    shape = demo_augmenter.factors[0]

    def samples(split, per_cell):
        images, table = demo_data(split, per_cell)
        images = torch.from_numpy(images).movedim(-1, 1) / 255
        rows = zip(images, table["shape"], table["colour"], strict=True)
        return [(image, shape.code(name), {"colour": colour}) for image, name, colour in rows]

    return samples("train", 60), samples("test", 7)

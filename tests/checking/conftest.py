import pytest

from edt_augment.demo import demo_data
from tests.checking.models import every_cell, small_net, trained


@pytest.fixture(scope="session")
def plain():
    return trained(small_net, *demo_data(per_cell=30), steps=100)


@pytest.fixture(scope="session")
def sound():
    return trained(small_net, *every_cell(30, seed=0), steps=250)


@pytest.fixture(scope="session")
def seen():
    return demo_data(per_cell=12, seed=1)


@pytest.fixture(scope="session")
def whole():
    return every_cell(12, seed=1)

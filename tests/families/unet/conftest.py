import pytest

from tests.families.unet import badges


@pytest.fixture(scope="package")
def family():
    return badges.fit(badges.evidence(), steps=400, learning_rate=None)

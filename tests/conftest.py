import gc
import os

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
os.environ["ALBUMENTATIONS_NO_TELEMETRY"] = "1"
os.environ["ALBUMENTATIONS_OFFLINE"] = "1"
# Test processes run side by side, one per core.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest
import torch
from hypothesis import settings

import edt_augment as edt
from edt_augment.demo import demo_data, write_demo
from tests.benchmarks.public_data import DATA
from tests.data.scenes import write_demo_coco
from tests.reports.browser import browser, open_page  # noqa: F401

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure():
    # Importing and compiling make millions of lasting objects, which each collection would walk through.
    gc.set_threshold(100_000)


def pytest_collection_finish():
    # Spares each garbage collection a walk through all that the libraries have loaded.
    gc.freeze()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def public_data():
    if not DATA.is_dir():
        pytest.skip(f"the public data sets are not in {DATA}; set EDT_DATA to their folder")
    return DATA


@pytest.fixture(scope="session")
def demo_augmenter():
    return edt.fit(*demo_data(), label="shape")


@pytest.fixture(scope="session")
def demo_folder(demo_augmenter, tmp_path_factory):
    """train.csv, test.csv, train.json, their images and colour.edt. Shared, so copy it before writing."""
    folder = tmp_path_factory.mktemp("demo")
    write_demo(folder)
    write_demo_coco(folder)
    demo_augmenter.save(folder / "colour.edt")
    return folder


@pytest.fixture
def hasty_readers(monkeypatch):
    """For tests that fit, but ask no reader for a value."""
    for name, value in (
        ("STEPS", 3),
        ("FILLED_EXAMPLES", 128),
        ("HELD_OUT_EXAMPLES", 32),
        ("GOOD_ENOUGH", 0),
    ):
        monkeypatch.setattr(f"edt_augment.fitting.readers.{name}", value)

import copy
import gc
import multiprocessing
import pickle
import re
import tracemalloc
from pathlib import Path

import albumentations as A
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader

from edt_augment import FilledDataset, albumentations, read_data, torchvision
from tests.commands.running import fork_server
from tests.data.swatches import recolouring, write_swatches
from tests.transforms.pictures import Repeated, handmade, noise, planes


def both():
    augmenter = handmade("matrix", "gain", "warp")
    pipeline = A.Compose([albumentations.RandomFactorAction(augmenter)], seed=5)
    return ConcatDataset([Repeated(torchvision.RandomFactorAction(augmenter)), Repeated(pipeline)])


def two_epochs(method, seed=0, persistent=False, workers=2):
    """Each worker's batch, from each transform, in each epoch."""
    torch.manual_seed(seed)
    loader = DataLoader(
        both(), 16, num_workers=workers, multiprocessing_context=method, persistent_workers=persistent
    )
    batches = [batch for _ in range(2) for batch in loader]
    return [batch["image"].numpy().tobytes() for batch in batches]


needs_fork = pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")


@needs_fork
@pytest.mark.parametrize("persistent", [False, True])
def test_workers_and_epochs_differ_and_a_seed_repeats_the_run(persistent):
    first = two_epochs("fork", persistent=persistent)
    assert len(set(first)) == 8
    assert two_epochs("fork", persistent=persistent) == first
    assert not set(two_epochs("fork", 1, persistent)) & set(first)


@needs_fork
@pytest.mark.parametrize(("method", "workers"), [("spawn", 1), ("forkserver", 2)])
def test_fresh_processes_give_the_same_bytes(method, workers):
    context, options = (
        fork_server() if method == "forkserver" else method,
        {"persistent": True, "workers": workers},
    )
    assert two_epochs(context, **options) == two_epochs("fork", **options)


def test_copies_match_the_original_before_and_after_a_call():
    transform, image = torchvision.RandomFactorAction(handmade("curves and matrix", "warp")), planes(noise())
    for _ in range(2):
        results = []
        for each in (copy.deepcopy(transform), pickle.loads(pickle.dumps(transform)), transform):
            torch.manual_seed(1)
            results.append(each(image))
        assert len(torch.stack(results).unique(dim=0)) == 1


def test_memory_levels_off():
    transform, image = torchvision.RandomFactorAction(handmade("curves and matrix")), planes(noise())
    sizes = []
    tracemalloc.start()
    for _ in range(2):
        for _ in range(2000):
            transform(image)
        gc.collect()
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[1] - sizes[0] < 20_000


SMAPS = Path("/proc/self/smaps_rollup")


def private_kilobytes(batch):
    """Counts the pages that a forked worker has copied, which its resident size does not show."""
    return int(re.search(r"Private_Dirty: +(\d+)", SMAPS.read_text())[1])


def collect_as_usual(worker):
    """With Python's own threshold, but not the test process's objects, which a collection would copy."""
    gc.freeze()
    gc.set_threshold(700)


@pytest.mark.skipif(not SMAPS.exists(), reason="needs Linux")
def test_memory_levels_off_in_workers_on_a_long_manifest(tmp_path):
    manifest, augmenter = write_swatches(tmp_path), recolouring()
    header, *lines = manifest.read_text().splitlines()
    # Long paths, so that copies of them would stand out.
    manifest.write_text("\n".join([header, *["./" * 100 + line for line in lines] * 5000]))
    images, table = read_data(manifest)
    assert len(images) == 100_000
    dataset = FilledDataset(images, augmenter, table, torchvision.RandomFactorAction(augmenter), length=8000)
    # The loops are compiled here, or the workers would count the compiler's memory.
    for index in range(20):
        dataset[index]
    loader = DataLoader(
        dataset,
        1000,
        num_workers=2,
        multiprocessing_context="fork",
        collate_fn=private_kilobytes,
        worker_init_fn=collect_as_usual,
    )
    sizes = torch.tensor(list(loader)).view(-1, 2)
    assert (sizes[-1] - sizes[1]).max() < 1000

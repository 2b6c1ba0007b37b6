"""The compiled kernels against the torch ones, and their life in a user's processes."""

import gc
import itertools
import os
import shutil
import subprocess
import sys
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import torch

import edt_augment
from edt_augment._support.formats import to_array, to_unit_tensor
from tests.benchmarks import handmade as made
from tests.benchmarks.handmade import FORMS, in_levels
from tests.transforms.pictures import handmade, noise, planes


def by_either_route(augmenter, images, *draw):
    """A batch's result in levels: compiled, and through torch."""
    apply = augmenter.applier.apply_batch
    return apply(images, *draw).float(), apply((images / 255).requires_grad_(), *draw).detach() * 255


@pytest.mark.parametrize(
    "forms",
    [
        ("matrix", "curves"),
        ("curves", "matrix"),
        ("curves", "curves and matrix", "levelled"),
        ("table", "matrix"),
        ("warp", "mirrored warp"),
    ],
)
def test_factors_fold_as_they_do_in_torch(forms):
    augmenter, images = handmade(*forms), planes(noise(5 * 50, 50).reshape(5, 50, 50, 3))
    draw = [torch.arange(5), torch.tensor([3, 1, 0, 4, 2]), torch.linspace(0, 0.99, 5)]
    compiled, exact = by_either_route(
        augmenter, images, *(dict.fromkeys(range(1, 4)[: len(forms)], c) for c in draw)
    )
    assert (compiled - exact).abs().max() < 1 < (compiled - images).abs().mean()


@pytest.mark.parametrize("form", ["levelled", "warp"])
def test_every_noise_has_its_own_outcome(form):
    applier, image = handmade(form).applier, np.float32(noise() / 255)
    results = {applier.apply(image, {1: 2}, {1: 0}, {1: u}).tobytes() for u in np.linspace(0, 0.99, 50)}
    assert len(results) == 50


@pytest.mark.parametrize("forms", [("warp", "mirrored warp"), ("gain", "matrix"), ("network", "curves")])
def test_an_unknown_source_leaves_that_factor_of_that_image_alone(forms):
    augmenter, images = handmade(*forms), planes(noise(4 * 16, 16).reshape(4, 16, 16, 3))
    source = {1: torch.tensor([0, -1, 0, -1]), 2: torch.tensor([1, 1, -1, -1])}
    target, drawn = dict.fromkeys(source, torch.full((4,), 3)), dict.fromkeys(source, torch.full((4,), 0.3))
    results = by_either_route(augmenter, images, target, source, drawn)
    for row, known in enumerate([{1: 0, 2: 1}, {2: 1}, {1: 0}, {}]):
        alone = augmenter.applier.apply(
            images[row], dict.fromkeys(known, 3), known, dict.fromkeys(known, 0.3)
        )
        given = augmenter.applier.apply(images[row], {1: 3, 2: 3}, {1: -1, 2: -1} | known, {1: 0.3, 2: 0.3})
        assert torch.equal(given, alone) and torch.equal(alone, images[row]) == (not known)
        assert (results[0][row] - alone).abs().max() <= 1
        # Folded warps share one border, which is the later one's even where that is unknown.
        inside = slice(5, -5) if "warp" in forms else slice(None)
        assert (results[1][row] - alone)[:, inside, inside].abs().max() < 1


def test_an_unknown_source_moves_nothing():
    applier, codes = handmade("warp").applier, torch.tensor([0, -1])
    maps = applier.place_batch(torch.rand(2, 3, 8, 8), {1: codes * 3}, {1: codes}, {1: torch.rand(2)}).maps
    assert torch.equal(maps[1], torch.eye(3))
    assert applier.placement(noise(), {1: 3}, {1: -1}, {1: 0.3}) is None


@pytest.mark.parametrize("form", ["matrix", "levelled", "table", "gain", "warp"])
def test_a_code_out_of_range_is_an_error(form):
    for source, target in ((5, 0), (0, 5)):
        with pytest.raises(IndexError):
            handmade(form).applier.apply(noise(), {1: target}, {1: source}, {1: 0.5})


@pytest.mark.parametrize("frames", [1, 2])
@torch.no_grad()
def test_the_compiled_reader_doubts_what_the_reader_doubts(frames):
    augmenter = made.handmade("matrix", values=tuple(range(40)))
    reader, images = augmenter.reader("matrix"), planes(np.tile(noise(200, 1)[:, None], (1, 4, 4, 1)))
    reader.projection.normal_(std=0.01, generator=torch.Generator().manual_seed(0))
    hidden, answers = reader.hidden(reader.features(images / 255)), reader.codes(images / 255)
    reader.projection.div_(reader.distances(hidden, answers.clamp_min(0)).quantile(0.7))
    reader.margin.fill_(0.02)
    expected = reader.codes(images / 255, frames)
    assert 0.1 < (expected == -1).float().mean() < 0.9 and len(expected.unique()) > 3
    assert torch.equal(augmenter.applier.read_batch(images, [1], frames)[1], expected)


@pytest.mark.parametrize("form", FORMS)
def test_a_pil_result_is_whole_and_its_own(form):
    image = PIL.Image.fromarray(noise(50, 70))
    result = handmade(form).apply(image, {form: "d"}, {form: "a"})
    # Pillow's count of colours looks at each pixel's unused byte, too.
    assert result.tobytes("raw", "RGBX") == PIL.Image.fromarray(np.array(result)).tobytes("raw", "RGBX")
    result.putpixel((0, 0), (1, 2, 3))
    assert np.array_equal(image, noise(50, 70))


def test_a_pil_images_pixels_outlive_it():
    pixels = to_array(PIL.Image.fromarray(noise(200, 200)))
    gc.collect()
    others = [PIL.Image.new("RGB", (200, 200), "red") for _ in range(8)]
    assert others and np.array_equal(pixels, noise(200, 200))


def test_a_pil_image_in_several_blocks_gives_the_same_pixels():
    size = PIL.Image.core.get_block_size()
    PIL.Image.core.set_block_size(4096)
    try:
        result = handmade("gain").apply(PIL.Image.fromarray(noise(50, 70)), {"gain": "d"}, {"gain": "a"})
    finally:
        PIL.Image.core.set_block_size(size)
    assert np.array_equal(result, handmade("gain").apply(noise(50, 70), {"gain": "d"}, {"gain": "a"}))


def test_reading_is_the_same_after_the_weights_are_sent_to_a_worker():
    augmenter, arrays = made.handmade("matrix"), np.tile(noise(30, 1)[:, None], (1, 4, 4, 1))
    before = augmenter.read(arrays)
    # As a spawn or forkserver DataLoader does. Torch moves the weights, and others get their old memory.
    ForkingPickler.loads(ForkingPickler.dumps(augmenter))
    others = [torch.full_like(w, 1e9) for w in augmenter.state_dict().values() for _ in range(20)]
    assert others and len(set(before["matrix"])) > 1
    assert augmenter.read(arrays) == before


@pytest.mark.parametrize(
    ("form", "dtype"),
    list(itertools.product(["warp", "object warp", "network"], [torch.bfloat16, torch.float64])),
)
def test_torchs_default_dtype_changes_nothing(form, dtype):
    augmenter, image = made.handmade(form), to_unit_tensor(np.pad(noise(30, 500), [(5, 5), (6, 6), (0, 0)]))

    def results():
        changed = [
            augmenter.apply(x, {form: "d"}, {form: "a"}) for x in (image, image.clone().requires_grad_())
        ]
        return np.stack([in_levels(each) for each in changed])

    expected = results()
    torch.set_default_dtype(dtype)
    try:
        assert np.array_equal(results(), expected)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.fixture
def run_read_only(tmp_path):
    """Run a program on a copy of the package. A file in a folder's place stops even root from writing."""
    package = tmp_path / "edt_augment"
    shutil.copytree(Path(edt_augment.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "kernels/compiled/__pycache__").touch()

    def run(program, home):
        env = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
        env |= {"HOME": str(home), "XDG_CACHE_HOME": str(home)}
        subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=env, check=True)

    return run


@pytest.mark.skipif(os.name == "nt", reason="the user's cache cannot be moved")
def test_a_read_only_install_keeps_compiled_code_in_the_users_cache(run_read_only, tmp_path):
    stamps = []
    for _ in range(2):
        run_read_only("from edt_augment.kernels.compiled.jit import start_numba as s; s()", tmp_path / "home")
        stamps.append({path: path.stat().st_mtime_ns for path in (tmp_path / "home").rglob("*.nbc")})
    assert stamps[0] and stamps[0] == stamps[1]


def test_it_works_where_nothing_can_be_written(run_read_only, tmp_path):
    (tmp_path / "home").touch()
    handmade("gain").save(tmp_path / "a.edt")
    np.save(tmp_path / "image.npy", noise())
    run_read_only(
        "import edt_augment as edt, numpy as np\n"
        "np.save('out.npy', edt.load('a.edt').apply(np.load('image.npy'), {'gain': 'd'}, {'gain': 'a'}))",
        tmp_path / "home",
    )
    expected = handmade("gain").apply(noise(), {"gain": "d"}, {"gain": "a"})
    assert np.array_equal(np.load(tmp_path / "out.npy"), expected)

import copy
import pickle
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader, DistributedSampler, random_split
from torchvision.transforms import v2

from edt_augment import EdtError, FilledDataset
from edt_augment.data import read_data
from edt_augment.demo import write_manifest
from edt_augment.filled.schedule import spread
from tests.benchmarks.handmade import in_levels
from tests.commands.running import fork_server
from tests.data.swatches import ANIMALS, COLOURS, read_swatch, recolouring, swatches, write_swatches
from tests.transforms.pictures import handmade, noise, planes

IMAGES, TABLE = swatches()
AUGMENTER = recolouring()


def filled(images=IMAGES, table=TABLE, **options):
    return FilledDataset(images, AUGMENTER, table, **options)


def contents(dataset):
    return [read_swatch(image) for image, _ in dataset]


def one_pass(loader):
    return [read_swatch(image) for images, _ in loader for image in images]


@given(st.integers(1, 300), st.integers(0, 10**6))
def test_consecutive_steps_visit_each_number_once(size, start):
    assert sorted(spread(start + step, size, "salt") for step in range(size)) == list(range(size))


def test_every_cell_comes_equally_often_with_the_right_label():
    dataset = filled()
    assert len(dataset) == 27
    assert Counter(content[:2] for content in contents(dataset)) == {
        (a, c): 3 for a in ANIMALS for c in COLOURS
    }
    for index, (image, label) in enumerate(dataset):
        animal, colour, source = read_swatch(image)
        assert label == ANIMALS.index(animal)
        assert dataset.describe(index) == {
            "factors": {"animal": animal, "colour": colour},
            "source": source,
            "generated": TABLE["colour"][source] != colour,
        }


def test_a_seen_cell_uses_each_of_its_own_images_in_turn():
    sources = [source for *cell, source in contents(filled(length=36)) if cell == ["cat", "green"]]
    assert sorted(sources) == [4, 5, 6, 7]


@pytest.mark.parametrize("own_targets", [None, {"red": 7, "green": 5, "blue": 6}])
def test_a_label_action_rewrites_the_label(own_targets):
    data = IMAGES
    if own_targets:
        data = [(image, own_targets[colour]) for image, colour in zip(IMAGES, TABLE["colour"], strict=True)]
    dataset = FilledDataset(data, recolouring(label="colour"), TABLE)
    expected = own_targets or {colour: code for code, colour in enumerate(COLOURS)}
    assert any(dataset.describe(index)["generated"] for index in range(len(dataset)))
    assert all(label == expected[read_swatch(image)[1]] for image, label in dataset)


def test_labels_keep_their_numbers_when_a_class_is_absent():
    rows = [row for row, animal in enumerate(TABLE["animal"]) if animal != "dog"]
    part = {name: [column[row] for row in rows] for name, column in TABLE.items()}
    assert {label for _, label in filled(IMAGES[rows], part)} == {0, 2}
    numbered = TABLE | {"animal": [{"cat": 3, "dog": 5, "fox": 8}[animal] for animal in TABLE["animal"]]}
    assert {label for _, label in FilledDataset(IMAGES, recolouring(numbered), numbered)} == {3, 5, 8}


def test_targets_that_are_not_the_label_are_not_passed_off_as_it():
    with pytest.warns(UserWarning, match="labels come from the table"):
        dataset = filled([(image, row) for row, image in enumerate(IMAGES)])
    assert {label for _, label in dataset} == {0, 1, 2}


@pytest.mark.parametrize(
    ("typed", "labels"), [("0 1 3", [0, 1, 3]), ("-1 1 10", [-1, 1, 10]), ("0.5 1 2.5", [0.5, 1, 2.5])]
)
def test_numbers_in_a_manifest_are_not_renumbered(typed, labels, tmp_path):
    table = TABLE | {"animal": [typed.split()[ANIMALS.index(animal)] for animal in TABLE["animal"]]}
    images, columns = read_data(write_manifest(tmp_path, "train", IMAGES, table))
    for image, label in FilledDataset(images, recolouring(table), columns):
        assert label == labels[ANIMALS.index(read_swatch(image)[0])]


def with_targets(column="animal", numbers=(7, 5, 6)):
    values = sorted(set(TABLE[column]))
    return [(image, numbers[values.index(value)]) for image, value in zip(IMAGES, TABLE[column], strict=True)]


def test_a_dataset_that_contradicts_the_table_is_refused():
    corrected = with_targets()
    corrected[2] = IMAGES[2], 5
    with pytest.raises(EdtError, match="disagree in row 3 "):
        filled(corrected)
    with pytest.raises(EdtError, match="disagree in row"):
        filled([with_targets()[row * 7 % 20] for row in range(20)])


def test_a_wrong_target_that_the_first_check_missed_stops_the_epoch():
    data = with_targets()
    dataset = filled(data, length=90)
    data[18] = IMAGES[18], 5
    with pytest.raises(EdtError, match="disagree in row 19 "):
        contents(dataset)


def test_a_label_that_cannot_be_known_is_not_guessed():
    with pytest.raises(EdtError, match="follow 'colour'"):
        FilledDataset(with_targets("colour"), recolouring(label=None), TABLE)
    first = {name: column[:12] for name, column in TABLE.items()}
    with pytest.raises(EdtError, match="'blue', for which the Dataset has no target"):
        FilledDataset(with_targets("colour", (9, 0, 1))[:12], recolouring(label="colour"), first)


def test_a_table_of_one_colour_still_reaches_every_colour():
    dataset = filled(IMAGES[:4], {name: column[:4] for name, column in TABLE.items()})
    assert {content[:2] for content in contents(dataset)} == {("cat", colour) for colour in COLOURS}


def test_rows_for_testing_are_never_used():
    with pytest.warns(UserWarning, match="10 rows"):
        dataset = filled(table=TABLE | {"split": ["train", "test"] * 10}, length=90)
    assert {source % 2 for *_, source in contents(dataset)} == {0}
    with pytest.raises(EdtError, match="split="):
        filled(table=TABLE | {"fold": [1, 2] * 10})
    with pytest.warns(UserWarning, match="10 rows"):
        assert filled(table=TABLE | {"fold": [1, 2] * 10}, split="fold=2").rows.tolist() == [*range(1, 20, 2)]


@pytest.mark.parametrize(
    "weights",
    [
        {"colour": {"red": 3, "blue": 0}},
        {(animal, colour): weight for animal in ANIMALS for colour, weight in (("red", 3), ("blue", 0))},
        lambda cell: {"red": 3, "green": 1, "blue": 0}[cell["colour"]],
    ],
)
def test_weights_set_how_often_cells_come(weights):
    counts = Counter(content[:2] for content in contents(filled(weights=weights, length=48)))
    assert counts == {(animal, colour): n for animal in ANIMALS for colour, n in (("red", 12), ("green", 4))}


def test_twelve_factors_of_ten_values_are_sampled_evenly():
    cells = np.concatenate([np.eye(12, dtype=int) * value for value in range(10)])
    table = {f"f{axis}": cells[:, axis] for axis in range(12)}
    augmenter = recolouring(table, label="f0", learned=list(table))
    dataset = FilledDataset(np.repeat(IMAGES, 6, 0), augmenter, table, length=1000)
    drawn = np.array([list(dataset.describe(index)["factors"].values()) for index in range(1000)])
    assert all(60 < count < 140 for column in drawn.T for count in np.bincount(column, minlength=10))
    assert dataset[5][1] == drawn[5, 0]


@pytest.mark.parametrize("context", [None, "fork", "forkserver"])
def test_epochs_reach_persistent_workers(context):
    dataset = filled()
    workers = {"num_workers": 2, "persistent_workers": True} if context else {}
    context = fork_server() if context == "forkserver" else context
    loader = DataLoader(dataset, batch_size=4, multiprocessing_context=context, **workers)
    unpinned = [one_pass(loader), one_pass(loader)]
    assert unpinned[0] != unpinned[1]
    for epoch in (1, 0, 1):
        dataset.set_epoch(epoch)
        assert one_pass(loader) == unpinned[epoch] == contents(dataset)


def test_epochs_differ_inside_another_dataset_without_workers():
    loader, pinned = DataLoader(ConcatDataset([filled()]), batch_size=4), filled()
    for epoch in range(3):
        pinned.set_epoch(epoch)
        assert one_pass(loader) == contents(pinned)


def test_a_wrapper_may_describe_a_sample_before_or_after_it_reads_it():
    dataset = filled()

    class Sources:
        __len__ = dataset.__len__

        def __getitem__(self, index):
            before, (image, _), after = dataset.describe(index), dataset[index], dataset.describe(index)
            assert before["source"] == read_swatch(image)[2] == after["source"]
            return after["source"]

    loader = DataLoader(Sources(), batch_size=None)
    assert list(loader) != list(loader)


def test_ranks_draw_differently_where_no_variable_names_them(monkeypatch):
    """As under Lightning. A spawned worker gets a pickle, and is in no process group."""
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.delenv("RANK", raising=False)
    pinned = filled()
    for rank in (0, 1):
        dataset = filled()
        pinned.set_epoch(rank)
        with monkeypatch.context() as group:
            group.setattr(torch.distributed, "is_initialized", lambda: True)
            group.setattr(torch.distributed, "get_rank", lambda rank=rank: rank)
            group.setattr(torch.distributed, "get_world_size", lambda: 2)
            sent = pickle.dumps(dataset)
            assert one_pass(DataLoader(dataset)) == contents(pinned)
        assert one_pass(DataLoader(pickle.loads(sent))) == contents(pinned)


def test_random_split_is_refused():
    with pytest.raises(EdtError, match=r"dataset\.split"):
        random_split(filled(), [0.8, 0.2])


@pytest.mark.parametrize("together", ["nothing", "copies", "patient", "by"])
def test_a_split_shares_no_source_image(together):
    images, table = swatches(20)
    groups = np.arange(100) // (1 if together == "nothing" else 2)
    images = images[groups * 2] if together == "copies" else images
    table |= {"patient": groups} if together == "patient" else {}
    training, validation = filled(images, table).split(0.2, by=groups if together == "by" else None)
    assert (len(training.rows), len(validation.rows)) == (80, 20)
    used = []
    for part in (training, validation):
        passes = [one_pass(DataLoader(part, batch_size=50)) for _ in range(3)]
        assert (passes[0] == passes[1]) == (part is validation)
        assert len({sample[:2] for sample in passes[0]}) == 9
        used.append({groups[source] for samples in passes for *_, source in samples})
    assert not used[0] & used[1]


def test_parts_keep_their_weights_when_they_lose_a_class():
    images, table = swatches(20)
    weights = {("dog", "red"): 0, ("fox", "red"): 0, ("fox", "green"): 2}
    dataset = filled(images, table, weights=weights, length=100)
    # All cats go together, and so cannot be held out.
    _, validation = dataset.split(0.2, by=[0] * 40 + list(range(1, 61)))
    counts = Counter(content[:2] for content in contents(validation))
    assert set(counts) == {(animal, colour) for animal in ("dog", "fox") for colour in ("blue", "green")}
    assert counts.most_common(1)[0][0] == ("fox", "green")


def test_a_seed_repeats_a_run_and_a_copy_has_its_own_epoch():
    dataset = filled(seed=1)
    twin = copy.deepcopy(dataset)
    twin.set_epoch(1)
    assert contents(dataset) == contents(filled(seed=1))
    assert contents(filled(seed=2)) != contents(dataset) != contents(twin)


def test_ranks_share_one_epoch_between_them():
    def share(rank):
        dataset = filled(length=36)
        sampler = DistributedSampler(dataset, num_replicas=2, rank=rank)
        dataset.set_epoch(3)
        sampler.set_epoch(3)
        return one_pass(DataLoader(dataset, batch_size=5, sampler=sampler))

    whole = filled(length=36)
    whole.set_epoch(3)
    assert sorted(share(0) + share(1)) == sorted(contents(whole))


def test_images_keep_their_form_and_both_libraries_transform_them(tmp_path):
    expected = filled()[1][0]
    source, columns = read_data(write_swatches(tmp_path))
    for pictures in (filled(source, columns), filled(list(map(Image.fromarray, IMAGES)))):
        assert isinstance(pictures[1][0], Image.Image) and np.array_equal(pictures[1][0], expected)
    tensors = filled(torch.from_numpy(IMAGES).permute(0, 3, 1, 2), transform=v2.RandomVerticalFlip(1))
    assert np.array_equal(tensors[1][0].permute(1, 2, 0), expected[::-1])
    albumentations = pytest.importorskip("albumentations")
    flipped = filled(source, columns, transform=albumentations.Compose([albumentations.VerticalFlip(p=1)]))
    assert np.array_equal(flipped[1][0], expected[::-1])


@pytest.mark.parametrize(
    "kind", [np.asarray, Image.fromarray, v2.functional.to_image, lambda array: planes(array) / 255]
)
def test_a_loader_gives_a_networks_images_as_indexing_does(kind):
    images = [kind(noise(*size, seed=row)) for row, size in enumerate([(16, 16), (24, 8), (100, 100)] * 4)]
    table = {"label": [0, 1] * 6, "network": ["a"] * 12, "gain": ["b"] * 12}
    dataset = FilledDataset(images, handmade("network", "gain"), table)
    dataset.set_epoch(0)
    batch = next(iter(DataLoader(dataset, batch_size=len(dataset), collate_fn=list)))
    for index, (image, label) in enumerate(batch):
        alone, source = dataset[index], images[dataset.describe(index)["source"]]
        assert type(image) is type(source) and label == alone[1]
        assert np.abs(in_levels(image) - in_levels(alone[0])).max() <= 1.01
        assert np.abs(in_levels(image) - in_levels(source)).max() > 2


def test_a_dataset_may_reuse_its_buffer():
    class Reusing(list):
        buffer = noise()

        def __getitem__(self, row):
            self.buffer[:] = super().__getitem__(row)
            return self.buffer

    images, table = [noise(seed=row) for row in range(10)], {"label": [0, 1] * 5, "network": ["a"] * 10}
    reusing, plain = (
        next(iter(DataLoader(FilledDataset(data, handmade("network"), table), batch_size=10)))[0]
        for data in (Reusing(images), images)
    )
    assert torch.equal(reusing, plain)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"images": IMAGES[:5]}, "5 images but 20 rows"),
        ({"table": {"animal": TABLE["animal"]}}, "Unknown column 'colour'"),
        ({"table": TABLE | {"colour": ["rde"] * 20}}, "Did you mean 'red'"),
        ({"weights": {"colour": {"red": -1}}}, "negative"),
        ({"weights": {"red": 2}}, "value: weight"),
        ({"length": 0}, "length"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(EdtError, match=message):
        filled(**options)


def test_grey_pil_images_among_colour_ones_become_rgb_as_they_do_in_a_fit():
    images = [Image.fromarray(image).convert("L" if row % 2 else "RGB") for row, image in enumerate(IMAGES)]
    assert {image.mode for image, _ in filled(images)} == {"RGB"}

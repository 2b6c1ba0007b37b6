import json
from functools import cache

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import edt_augment as edt
from edt_augment._support.formats import to_unit_tensor
from edt_augment.algebra import Factor, row_ids
from edt_augment.families.warp import WarpFamily
from edt_augment.fitting.context import FitContext
from edt_augment.fitting.evidence import Evidence
from edt_augment.fitting.warp import WarpFitter
from edt_augment.kernels.subject import locate
from tests.benchmarks import sprites
from tests.benchmarks.public_data import archive, eurosat


def pose(degrees=0.0, zoom=1.0, x=0.0, y=0.0, shear=0.0, mirror=False):
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    linear = zoom * np.array([[cos, sin], [-sin, cos]]) @ [[1, shear], [0, 1]] @ np.diag([1 - 2 * mirror, 1])
    return np.column_stack([linear, [x, y]])


def view(canvas, matrix, shape=(48, 48), at=(0, 0)):
    """The posed canvas in a frame of `shape`, pivoting `at` pixels from the frame's centre."""
    centre, middle = (np.array(canvas.shape[1::-1]) - 1) / 2, (np.array(shape[::-1]) - 1) / 2
    offset = matrix[:, 2] + middle + at - matrix[:, :2] @ centre
    matrix = np.column_stack([matrix[:, :2], offset])
    return np.atleast_3d(cv2.warpAffine(canvas, matrix, shape[::-1], borderMode=cv2.BORDER_REPLICATE))


def landscape(seed, side=160):
    rng = np.random.default_rng(seed)
    octaves = [
        cv2.resize(rng.normal(size=(cells, cells, 3)), (side, side), interpolation=cv2.INTER_CUBIC)
        / cells**0.5
        for cells in (6, 14, 30, 60)
    ]
    return (0.5 + 0.3 * sum(octaves)).clip(0, 1).astype(np.float32)


def token(seed, background=(0.9, 0.8, 0.3)):
    """A lopsided object of three discs, with its centroid at the canvas's centre."""
    rng = np.random.default_rng(seed)
    mask = np.zeros((41, 41), np.float32)
    for radius in (4, 3, 2):
        cv2.circle(mask, (20 + rng.integers(-5, 6, 2)).tolist(), radius, 1, -1)
    x, y = -locate(torch.from_numpy(mask)[None, None]).centre[0]
    mask = view(cv2.GaussianBlur(mask, (0, 0), 0.7), pose(x=x, y=y), mask.shape)
    return (mask * 0.1 + (1 - mask) * background).astype(np.float32)


def evidence_of(images, values, groups, kind="categorical", exact=True):
    images = to_unit_tensor(np.stack(images)).half()
    values, groups = torch.as_tensor(values), torch.as_tensor(groups)
    factor = Factor("pose", tuple(range(int(values.max()) + 1)), kind)
    return Evidence((factor,), 0, images, images, values[:, None], groups, exact, groups)


def crossed(draw, poses, groups=10, kind="categorical", mismatched=0.0):
    """`draw(group, pose)` for every group and pose; a share of the images show some other group instead."""
    cells = np.array([(group, value) for group in range(groups) for value in range(len(poses))])
    wrong = np.random.default_rng(0).permutation(len(cells)) < mismatched * len(cells)
    images = [draw(g + 50 * bad * (v + 1), poses[v]) for (g, v), bad in zip(cells, wrong, strict=True)]
    return evidence_of(images, cells[:, 1], cells[:, 0], kind)


def fit(evidence):
    return next(WarpFitter(FitContext()).forms(evidence), None)


def act(family, images, source, target, noise=None):
    codes = (torch.as_tensor(code).expand(len(images)) for code in (source, target))
    return family(images, *codes, noise)


def worst_miss(family, poses, shape=(48, 48)):
    """In pixels, a third of the way out from the centre, over all actions."""
    truth = torch.tensor(np.stack([np.vstack([matrix, [0, 0, 1]]) for matrix in poses])).float()
    source, target = torch.cartesian_prod(*[torch.arange(len(poses))] * 2).T
    points = torch.tensor([[-1.0, -1, 1, 1], [-1, 1, -1, 1], [0, 0, 0, 0]]) * min(shape) / 3
    points[2] = 1
    middle = torch.tensor([[(shape[1] - 1) / 2], [(shape[0] - 1) / 2], [0]])
    blank = torch.zeros(len(source), 1, *shape)
    found = family.kernels(source, target)[0].placement(blank) @ (points + middle)
    return (found - middle - truth[target] @ truth[source].inverse() @ points).norm(dim=1).max().item()


SCENES = {
    "position": ("ordered", "shift", [pose(x=x, y=x / 3) for x in range(-9, 10, 3)]),
    "far apart": ("categorical", "shift", [pose(), pose(x=13, y=-4), pose(x=2, y=12)]),
    "zoom": ("ordered", "scale", [pose(zoom=zoom) for zoom in (0.6, 0.8, 1, 1.3, 1.7)]),
    "circle": ("cyclic", "rotation", [pose(degrees) for degrees in range(0, 360, 20)]),
    "any angles": ("categorical", "rotation", [pose(degrees) for degrees in (0, 137, 251, 33)]),
    "four turns": ("categorical", "quarter turns or mirroring", [pose(90 * turns) for turns in (0, 2, 1, 3)]),
    "one mirror": ("categorical", "quarter turns or mirroring", [pose()] * 7 + [pose(mirror=True)]),
    "shear": ("ordered", "shear", [pose(shear=shear) for shear in (-0.5, -0.2, 0, 0.3, 0.6)]),
    "cameras": (
        "categorical",
        "rotation, scale and shift",
        [pose(), pose(100, 1.2, 5, -3), pose(-15, 0.85, -6, 2, mirror=True)],
    ),
}


@pytest.mark.parametrize("mismatched", [0, 0.1])
@pytest.mark.parametrize("name", SCENES)
def test_scenes(name, mismatched):
    kind, movement, poses = SCENES[name]
    canvas = cache(landscape)
    family = fit(crossed(lambda group, matrix: view(canvas(group), matrix), poses, 10, kind, mismatched))
    assert (family.form, family.border) == (f"{movement} of the image", "reflect")
    assert worst_miss(family, poses) < 0.3


def test_a_fit_on_wide_images_applies_at_another_size():
    poses = [pose(), pose(25, 1.1, 6, -3)]
    family = fit(crossed(lambda group, matrix: view(landscape(group), matrix, (36, 64)), poses))
    assert worst_miss(family, [matrix * [1, 1, 5] for matrix in poses], (180, 320)) < 0.5


def test_padding_seen_in_the_data_is_the_border():
    def padded(group, matrix):
        return view(np.pad(landscape(group, 48), [(2, 2), (2, 2), (0, 0)], constant_values=1), matrix)

    poses = [pose(degrees) for degrees in (0, 15, 30, 45)]
    family = fit(crossed(padded, poses, kind="ordered"))
    assert family.border == (1, 1, 1)
    assert worst_miss(family, poses) < 0.3


def test_values_linked_only_through_others():
    poses = [pose(degrees) for degrees in (0, 200, 70, 310, 130)]
    cells = [(group, group % 4 + step) for group in range(12) for step in (0, 1)]
    images = [view(landscape(group), poses[value]) for group, value in cells]
    groups, values = zip(*cells, strict=True)
    assert worst_miss(fit(evidence_of(images, values, groups)), poses) < 0.3


def test_one_wrong_image_does_not_break_the_chain():
    poses = [pose(x=2 * step) for step in range(7)]
    images = [view(landscape(int(value == 3)), matrix) for value, matrix in enumerate(poses)]
    family = fit(evidence_of(images, range(7), [0] * 7, "ordered"))
    moved = act(family, to_unit_tensor(images[0])[None], 0, 6)[0]
    assert (moved - to_unit_tensor(images[6]))[..., 13:].abs().mean() < 0.005


OBJECTS = {
    "position": ("ordered", "shift", [pose(x=x) for x in (-6, -2.5, 0, 3, 6)]),
    "size": ("ordered", "scale", [pose(zoom=zoom) for zoom in (0.7, 1, 1.3, 1.6)]),
    "circle": ("cyclic", "rotation", [pose(degrees) for degrees in range(0, 360, 30)]),
    "mirror": ("categorical", "quarter turns or mirroring", [pose(), pose(mirror=True)]),
    "slant": ("ordered", "shear", [pose(shear=shear) for shear in (-0.5, 0, 0.5)]),
}


def placed_token(group, matrix):
    rng = np.random.default_rng(group)
    return view(token(group, rng.uniform(0.5, 1, 3)), matrix, (48, 56), at=rng.uniform(-8, 8, 2))


@pytest.mark.parametrize("mismatched", [0, 0.1])
@pytest.mark.parametrize("name", OBJECTS)
def test_objects_on_any_plain_background(name, mismatched):
    kind, movement, poses = OBJECTS[name]
    family = fit(crossed(placed_token, poses, 10, kind, mismatched))
    assert family.form == f"{movement} of the object"
    before, after = (
        to_unit_tensor(np.stack([placed_token(g, poses[v]) for g in range(20, 28)])) for v in (0, -1)
    )
    assert (act(family, before, 0, len(poses) - 1) - after).abs().mean() < 0.2 * (before - after).abs().mean()


def test_objects_that_a_camera_turns_swing_round_the_image_centre():
    poses = [pose(degrees) for degrees in range(0, 360, 45)]
    family = fit(
        crossed(lambda g, matrix: view(placed_token(g, pose()), matrix, (48, 56)), poses, kind="cyclic")
    )
    assert (family.form, family.border) == ("rotation of the image", "replicate")
    assert worst_miss(family, poses) < 0.3


def test_a_camera_that_could_turn_objects_out_of_the_frame_holds_them():
    def off_centre(group, matrix):
        return view(view(token(group), pose(), (64, 64), at=(22, 0)), matrix, (36, 64))

    poses = [pose(degrees) for degrees in (-20, 0, 20)]
    family = fit(crossed(off_centre, poses, kind="ordered"))
    images = to_unit_tensor(off_centre(30, poses[2]))[None]
    mass = [locate(each).weights.sum().item() for each in (images, act(family, images, 0, 2))]
    assert mass[1] == pytest.approx(mass[0], rel=0.1)


def sprite_evidence(axis, cells):
    groups = row_ids(np.delete(cells, axis, 1))
    return evidence_of(sprites.render(cells)[..., None], cells[:, axis], groups, "ordered")


@cache
def sprite_family(axis):
    torch.manual_seed(0)
    return fit(sprite_evidence(axis, np.unique(sprites.paths(seed=11), axis=0)))


@pytest.mark.parametrize(("axis", "movement"), [(1, "scale"), (2, "rotation"), (3, "shift"), (4, "shift")])
def test_sprites(axis, movement):
    old = sprites.unseen(sprites.paths(seed=11), 300)
    new = old.copy()
    new[:, axis] = np.random.default_rng(0).integers(sprites.SIZES[axis], size=len(old))
    moved = act(
        sprite_family(axis), to_unit_tensor(sprites.render(old)[..., None]), old[:, axis], new[:, axis]
    )
    overlaps = sprites.overlap(moved[:, 0].numpy() * 255, sprites.render(new))
    assert sprite_family(axis).form == f"{movement} of the object"
    assert min(overlaps[old[:, 0] == shape].mean() for shape in range(3)) > 0.91


@pytest.mark.parametrize("shape", [0, 1])
def test_symmetric_shapes_turn_by_the_least_that_explains_them(shape):
    cells = np.array([(shape, 3, turn, 5 * place, 20) for place in range(4) for turn in range(10)])
    family = fit(sprite_evidence(2, cells))
    assert worst_miss(family, [pose(degrees) for degrees in sprites.VALUES["orientation"]]) < 0.6


@pytest.mark.parametrize(
    ("kind", "poses"),
    [
        ("ordered", [pose(degrees) for degrees in range(0, 76, 15)]),
        ("cyclic", [pose(degrees) for degrees in range(0, 360, 45)]),
        ("categorical", [pose(degrees) for degrees in (0, 180, 90, 270)]),
        ("categorical", [pose(), pose(mirror=True)]),
        ("ordered", [pose(zoom=zoom) for zoom in (0.6, 0.8, 1.1)]),
        ("ordered", [pose(x=x) for x in (-5, 0, 5)]),
    ],
)
def test_digits_that_are_not_paired(public_data, kind, poses):
    mnist = archive("mnist")
    rows = np.flatnonzero(np.isin(mnist["y_test"], [2, 4, 7]))
    values = np.arange(len(rows)) % len(poses)
    images = [
        view(mnist["x_test"][row], poses[value], (32, 32)) for row, value in zip(rows, values, strict=True)
    ]
    family = fit(evidence_of(images, values, mnist["y_test"][rows], kind, exact=False))
    assert worst_miss(family, poses, (32, 32)) < 1


def test_objects_that_are_not_paired_and_lie_anywhere():
    poses = [pose(zoom=zoom) for zoom in (0.7, 1, 1.4)]
    values = np.arange(300) % 3
    images = [placed_token(seed, poses[value]) for seed, value in enumerate(values)]
    family = fit(evidence_of(images, values, [0] * 300, "ordered", exact=False))
    assert family.form == "scale of the object"
    assert torch.allclose(
        family.decode[:, :2, :2], torch.tensor([1, 1 / 0.7, 2])[:, None, None] * torch.eye(2), rtol=0.08
    )


def test_a_warp_does_not_pass_for_a_change_of_digit(public_data):
    mnist = archive("mnist")
    images, digits = mnist["x_test"][:2000, ..., None], mnist["y_test"][:2000].astype(int)
    assert fit(evidence_of(images, digits, [0] * 2000, exact=False)) is None


def test_real_photographs_that_are_a_pixel_out_of_line(public_data):
    scenes, rng = eurosat()[0][::125], np.random.default_rng(0)
    poses = [pose(degrees) for degrees in range(0, 360, 60)]
    evidence = crossed(
        lambda g, matrix: view(scenes[g], matrix, (44, 44), rng.uniform(-1, 1, 2)), poses, 40, "cyclic"
    )
    family = fit(evidence)
    assert family.form == "rotation of the image"
    assert worst_miss(family, poses) < 0.5


def test_factors_that_are_no_warp_yield_nothing():
    ramp = np.linspace(0.3, 1, 48, dtype=np.float32)[:, None]
    changes = [1, np.float32([1, 0.5, 0.2]), ramp, ramp[::-1, None]]
    assert fit(crossed(lambda g, change: view(landscape(g), pose()) * change, changes)) is None
    assert fit(crossed(lambda g, other: view(landscape(g + other), pose()), [0, 20, 40])) is None
    assert fit(crossed(lambda g, other: placed_token(g + other, pose()), [0, 20, 40])) is None
    assert fit(crossed(lambda g, level: np.full((8, 8, 1), level, np.float32), [0, 0.5])) is None
    assert sprite_family(0) is None


@given(st.lists(st.integers(0, 9), min_size=3, max_size=3))
def test_actions_compose(codes):
    family, (first, second, third) = sprite_family(2), torch.tensor(codes)[:, None]
    stepwise = family.kernels(first, second)[0].fold(family.kernels(second, third)[0])
    assert torch.allclose(stepwise.maps, family.kernels(first, third)[0].maps, atol=1e-5)


def test_position_commutes_with_scale():
    images = to_unit_tensor(sprites.render(np.array([[2, 1, 3, 4, 9]]))[..., None])
    (grow,) = sprite_family(1).kernels(torch.tensor([1]), torch.tensor([5]))
    (move,) = sprite_family(3).kernels(torch.tensor([4]), torch.tensor([27]))
    assert torch.allclose(grow.fold(move).placement(images), move.fold(grow).placement(images), atol=0.05)


def test_a_wrong_source_value_does_not_lose_the_object():
    rightmost = to_unit_tensor(sprites.render(np.array([[0, 5, 4, 31, 9]]))[..., None])
    assert act(sprite_family(3), rightmost, 0, 31).sum() == pytest.approx(rightmost.sum().item(), rel=0.01)


def test_with_noise_a_kept_value_is_as_blurred_as_a_changed_one():
    images = to_unit_tensor(sprites.render(np.array([[1, 3, 2, 12, 20]]))[..., None]).repeat(200, 1, 1, 1)

    def blur(target, noise):
        moved = act(sprite_family(2), images, 2, target, noise)
        return (moved * (1 - moved)).sum().item()

    assert blur(2, torch.rand(200)) == pytest.approx(blur(6, torch.rand(200)), rel=0.1)
    assert blur(2, None) < 0.01 * blur(6, None)


def test_quarter_turns_leave_no_traces_even_with_noise():
    family = fit(crossed(lambda g, matrix: view(landscape(g), matrix), [pose(), pose(90)], 4))
    images = torch.rand(3, 3, 20, 20)
    assert torch.allclose(act(family, images, 0, 1, torch.rand(3)), images.rot90(1, (2, 3)), atol=1e-5)


def test_settings_and_state_rebuild_the_family():
    family = sprite_family(1)
    rebuilt = WarpFamily(family.factor, 1, **json.loads(json.dumps(family.settings)))
    rebuilt.load_state_dict(family.state_dict())
    images = to_unit_tensor(sprites.render(np.array([[2, 0, 3, 4, 9]]))[..., None])
    assert torch.equal(act(rebuilt, images, 0, 4), act(family, images, 0, 4))


def test_a_saved_augmenter_reads_and_turns_objects_wherever_they_lie(tmp_path):
    rng = np.random.default_rng(0)
    starts = rng.integers(sprites.SIZES, size=(24, 5))
    cells = np.array([(shape, scale, turn, x, y) for shape, scale, _, x, y in starts for turn in (0, 3, 6)])
    edt.fit(
        sprites.render(cells), sprites.table(cells), factors={"orientation": "ordered"}, family="warp"
    ).save(tmp_path / "turn.edt")
    augmenter, angles = edt.load(tmp_path / "turn.edt"), sprites.VALUES["orientation"]
    new = rng.integers(sprites.SIZES, size=(60, 5))
    new[:, 2] = rng.choice([0, 3], len(new))
    read = [augmenter.read(image)["orientation"] for image in sprites.render(new)]
    assert np.mean(np.equal(read, np.take(angles, new[:, 2]))) > 0.95
    turned = np.stack([augmenter.apply(image, {"orientation": angles[6]}) for image in sprites.render(new)])
    new[:, 2] = 6
    assert sprites.overlap(turned, sprites.render(new)).mean() > 0.88

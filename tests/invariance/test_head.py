import numpy as np
import pytest
import timm
import torch
from torch import nn

from edt_augment import EdtError
from edt_augment.invariance import GInvariantHead, Group, invariance_error
from edt_augment.invariance.pooling import POOLS
from tests.benchmarks.head_models import MODELS, awkward_images, change, noisy_model, noisy_swap

D4, ALL_48 = "rot90+hflip", "rot90+hflip+rgb"
every_pool = pytest.mark.parametrize("pool", POOLS)
# With the options that make each shallow.
ONE_OF_EACH_KIND = {
    "test_resnet": {},
    "test_vit": {"depth": 1},
    "test_mambaout": {},
    "mobilenetv3_small_050": {},
    "dla46_c": {},
    "pit_ti_distilled_224": {"depth": [1, 1, 1]},
    "repvit_m0_9": {"depth": (1, 1, 1, 1)},
    "coat_tiny": {"serial_depths": [1, 1, 1, 1], "parallel_depth": 1},
}


def tiny(channels=3):
    return nn.Sequential(
        nn.Conv2d(channels, 6, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(24, 5)
    ).eval()


@pytest.mark.parametrize("name", ONE_OF_EACH_KIND)
def test_every_kind_of_head(name):
    model = noisy_model(name, **ONE_OF_EACH_KIND[name])
    images = awkward_images(MODELS[name][0], MODELS[name][0])[:2]
    assert change(model, images) > 1e-3
    for pool in POOLS:
        swapped = noisy_swap(model, D4, pool)
        assert change(swapped, images) < 1e-4
        with torch.no_grad():
            features = swapped.forward_features(images)
            torch.testing.assert_close(swapped.forward_head(features), swapped(images))
            assert swapped.forward_head(features, pre_logits=True).shape == (2, model.head_hidden_size)
        swapped.reset_classifier(3)
        assert swapped(images).shape == (2, 3)


@pytest.mark.parametrize("pool", ["mean", "attention"])
@pytest.mark.parametrize("name", ["test_resnet", "pit_ti_distilled_224"])
def test_the_trained_classifier_is_kept(name, pool):
    model, images = noisy_model(name), torch.randn(2, 3, 32, 32)
    swapped = GInvariantHead.swap(model, "hflip", pool, num_classes=5)
    torch.testing.assert_close(swapped(images), (model(images) + model(images.flip(3))) / 2)


def test_outside_timm_only_another_class_count_replaces_the_classifier():
    model = tiny()
    assert torch.equal(GInvariantHead.swap(model, num_classes=5).backbone[-1].weight, model[-1].weight)
    assert GInvariantHead.swap(model, num_classes=2)(torch.rand(1, 3, 8, 8)).shape == (1, 2)


@pytest.mark.parametrize("assigned", [nn.Linear(96, 3), nn.Sequential(nn.Dropout(), nn.Linear(96, 3))])
def test_a_classifier_assigned_by_hand_is_kept(assigned):
    model, images = noisy_model("test_resnet"), torch.rand(2, 3, 32, 32)
    model.fc = assigned.eval()
    torch.testing.assert_close(GInvariantHead.swap(model, "identity", num_classes=3)(images), model(images))
    assert GInvariantHead.swap(model, num_classes=model.num_classes)(images).shape == (2, 5)


def test_outside_timm_a_removed_classifier_comes_back_in_its_place():
    model = nn.Sequential(tiny(), nn.ReLU(), nn.Linear(5, 4))
    model.num_classes = 4
    swapped = GInvariantHead.swap(model, num_classes=0)
    swapped.reset_classifier(3)
    assert torch.equal(swapped.backbone[0][-1].weight, model[0][-1].weight)
    assert swapped.backbone[-1].weight.shape == (3, 5)
    assert swapped.num_classes == 3


def test_a_large_batch_gives_each_image_its_own_logits():
    swapped, images = noisy_swap(noisy_model("test_resnet"), D4, "attention"), torch.rand(10, 3, 64, 64)
    with torch.no_grad():
        torch.testing.assert_close(
            swapped(images), torch.cat([swapped(image) for image in images.split(1)]), rtol=0, atol=1e-4
        )


def test_the_callers_model_is_left_alone():
    model = noisy_model("test_resnet")
    assert GInvariantHead.swap(model, num_classes=0).double()(torch.rand(1, 3, 32, 32).double()).shape == (
        1,
        96,
    )
    assert model(torch.rand(1, 3, 32, 32)).shape == (1, 5)


@pytest.mark.parametrize("num_classes", [None, 0, 7])
@pytest.mark.parametrize(
    ("name", "options", "width"),
    [
        ("mobilenetv4_conv_small", {}, 1280),
        ("mobilenetv3_small_100", {}, 1024),
        ("shvit_s1", {}, 320),
        ("resnet18", {"global_pool": "catavgmax"}, 1024),
    ],
)
def test_no_width_is_given_by_hand(name, options, width, num_classes):
    model = timm.create_model(name, num_classes=4, **options).eval()
    swapped = GInvariantHead.swap(model, "hflip", "attention", num_classes)
    assert swapped(torch.rand(2, 3, 32, 32)).shape == (2, {None: 4, 0: width, 7: 7}[num_classes])


@pytest.fixture(scope="module")
def resnet18():
    return noisy_model("resnet18", channels=(16, 16, 16, 16)).double()


@pytest.mark.parametrize("size", [(32, 32), (33, 33), (34, 34), (32, 48)])
def test_strided_layers_at_any_size(resnet18, size):
    image = torch.rand(1, 3, *size).double()
    # The plain model ends by averaging its last feature map, which is not enough.
    assert change(resnet18, image) > 1e-3
    for pool in POOLS:
        assert change(noisy_swap(resnet18, D4, pool), image) < 1e-10


@every_pool
@pytest.mark.parametrize("size", [(8, 8), (9, 9), (7, 10)])
@pytest.mark.parametrize(("dtype", "bound"), [(torch.float32, 1e-5), (torch.float64, 1e-10)])
def test_symmetric_and_constant_images_under_all_48_elements(pool, size, dtype, bound):
    model = tiny() if pool != "attention" else noisy_model("test_resnet")
    model.pretrained_cfg = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
    images = awkward_images(*size)[slice(2 if pool == "attention" else None)].to(dtype)
    assert change(noisy_swap(model.to(dtype), "rot90+hflip+rgb", pool), images, colour=True) < bound


def test_canonical_separates_views_that_tie_on_coarse_statistics():
    patterns = (torch.arange(512)[:, None] >> torch.arange(9)) & 1
    images = patterns.reshape(-1, 1, 3, 3).float().expand(-1, 3, -1, -1)
    assert change(GInvariantHead.swap(tiny(), D4, "canonical"), images) < 1e-5


@pytest.mark.parametrize("pool", ["mean", "canonical"])
@pytest.mark.parametrize("size", [(8, 8), (8, 11)])
@pytest.mark.parametrize(
    ("kept", "other"), [("hflip", "vflip"), ("vflip", "hflip"), ("rot90", "hflip"), ("rgb", "rot180")]
)
def test_it_is_invariant_to_its_group_and_no_more(pool, size, kept, other):
    swapped, images = GInvariantHead.swap(tiny(), kept, pool), torch.rand(8, 3, *size)
    assert invariance_error(swapped, images, kept) < 1e-5
    assert invariance_error(swapped, images, other) > 1e-3


def test_channel_orders_follow_the_normalisation():
    model, images = noisy_model("test_resnet"), torch.rand(2, 3, 32, 32)
    swapped = GInvariantHead.swap(model, "rgb", mean=(0.1, 0.5, 0.3), std=(0.2, 0.6, 0.4))
    assert change(swapped, images, spatial=False, colour=True) < 1e-5
    assert not torch.allclose(swapped(images[:, [1, 2, 0]]), swapped(images), atol=1e-3)
    unnormalised = GInvariantHead.swap(model, "rgb", mean=0, std=1)
    torch.testing.assert_close(unnormalised(images[:, [1, 2, 0]]), unnormalised(images))


HALF_TURN_OF_HUE = 2 / 3 - np.eye(3)


@pytest.mark.parametrize("pool", ["mean", "canonical"])
@pytest.mark.parametrize(
    ("group", "move"),
    [
        (Group.cyclic(3), lambda x: x.roll(1, 1)),
        (Group.from_functions([lambda x: x.roll(2, -1)], (8, 8)), lambda x: x.roll(2, -1)),
        (Group.from_functions([lambda x: x.flip(0, 2)], (3, 8, 8)), lambda x: x.flip(1, 3)),
        (Group([HALF_TURN_OF_HUE]), lambda x: 2 * x.mean(1, keepdim=True) - x),
    ],
)
def test_a_users_own_group(pool, group, move):
    model, images = tiny(), awkward_images(8, 8)
    swapped = GInvariantHead.swap(model, group, pool)
    assert not torch.allclose(model(move(images)), model(images), atol=1e-3)
    torch.testing.assert_close(swapped(move(images)), swapped(images))
    assert swapped.train()(images).shape == (8, 5)


@pytest.mark.parametrize(
    "group", [ALL_48, Group.cyclic(3), Group.cyclic(16), Group.cyclic(48), Group([np.eye(3)[[1, 2, 0]]])]
)
def test_the_canonical_view_is_the_brightest_at_the_start(group):
    # A trained model relies on this choice: the first channel, the top, the left.
    orbit, images = GInvariantHead(group=group, pool="canonical").orbit.eval(), torch.zeros(1, 3, 4, 4)
    images[0, 0, 0, 0] = 1
    for view in orbit.views(images):
        assert torch.equal(orbit.single(view), images)


def test_a_grey_model_takes_spatial_groups_without_statistics():
    model, images = timm.create_model("test_resnet", in_chans=1).eval(), torch.rand(1, 1, 32, 32)
    for group in (D4, Group.from_functions([torch.t], (32, 32))):
        assert invariance_error(GInvariantHead.swap(model, group), images, group) < 1e-5
    with pytest.raises(EdtError, match="three channels"):
        GInvariantHead.swap(model, "rgb")(images)


@pytest.mark.parametrize("size", [(32, 48), (48, 32)])
def test_a_fixed_oblong_size(size):
    model, images = noisy_model("test_vit", img_size=size, dynamic_img_size=False), torch.rand(1, 3, *size)
    assert change(GInvariantHead.swap(model, D4, "canonical"), images) < 1e-5
    assert invariance_error(GInvariantHead.swap(model, "hflip+vflip"), images, "hflip+vflip") < 1e-5
    with pytest.raises(EdtError, match="size turned"):
        GInvariantHead.swap(model, D4)(images)


def test_canonical_follows_a_new_input_size():
    swapped = GInvariantHead.swap(noisy_model("test_vit", dynamic_img_size=False), D4, "canonical")
    swapped.set_input_size(img_size=(48, 32))
    assert change(swapped, torch.rand(1, 3, 48, 32)) < 1e-5


@pytest.mark.parametrize("pool", ["mean", "canonical"])
def test_training_on_one_view_is_training_with_random_turns_and_flips(pool):
    model, images = tiny().train(), torch.rand(64, 3, 8, 8)
    swapped = GInvariantHead.swap(model, D4, pool, train_on_one_view=True)
    torch.manual_seed(0)
    logits = swapped(images)
    torch.manual_seed(0)
    poses = torch.from_numpy(Group.named(D4, (3, 8, 8)).elements)[torch.randint(8, (64,))]
    expected = model(images.flatten(1).gather(1, poses.long()).view_as(images))
    torch.testing.assert_close(logits, expected)
    torch.testing.assert_close(swapped.eval()(images), GInvariantHead.swap(model, D4, pool).eval()(images))


@pytest.mark.parametrize("chunk_size", [None, 1, 4])
def test_an_oblong_image_trains_on_one_view_of_each_shape(chunk_size):
    model, images = tiny().train(), torch.rand(4, 3, 6, 8)
    swapped, seen = GInvariantHead.swap(model, chunk_size=chunk_size, train_on_one_view=True), []
    swapped.backbone.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs[0]))
    logits = swapped(images)
    wide, tall = (torch.stack([view for view in seen if view.shape[1] == height]) for height in (6, 8))
    expected = (model(wide) + model(tall)) / 2
    torch.testing.assert_close(logits, expected)
    # A chunk that is recomputed must draw the same views again.
    for each in (logits, expected):
        each.square().sum().backward()
    torch.testing.assert_close(swapped.backbone[0].weight.grad, model[0].weight.grad)


@pytest.mark.parametrize("pool", ["mean", "attention"])
@pytest.mark.parametrize("chunk_size", [3, 16])
def test_chunks_change_neither_logits_nor_gradients(pool, chunk_size):
    swapped, images = noisy_swap(noisy_model("test_convnext"), D4, pool).train(), torch.rand(3, 3, 32, 40)
    passes, results = [], []
    swapped.backbone.stem.register_forward_pre_hook(lambda _, inputs: passes.append(len(inputs[0])))
    for swapped.chunk_size in (None, chunk_size):
        passes.clear()
        logits = swapped(images)
        results.append([logits, *torch.autograd.grad(logits.square().sum(), list(swapped.parameters()))])
    assert max(passes) <= chunk_size
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)


def test_chunks_bound_what_is_kept_for_the_backward_pass():
    def kept(chunk_size):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()) or x, lambda x: x):
            GInvariantHead.swap(tiny(), chunk_size=chunk_size)(torch.rand(4, 3, 16, 16))
        return sum(sizes)

    assert kept(8) < kept(None) / 8


@pytest.mark.parametrize("chunk_size", [2, 8])
def test_chunks_bound_what_the_backward_pass_recomputes_at_once(chunk_size):
    swapped, waiting = GInvariantHead.swap(tiny(), chunk_size=chunk_size), []

    def count(module, inputs, maps):
        waiting.append(len(maps))
        maps.register_hook(lambda gradient: waiting.append(-len(gradient)))

    swapped.backbone[0].register_forward_hook(count)
    loss = swapped(torch.rand(2, 3, 16, 16)).sum()
    waiting.clear()
    loss.backward()
    assert np.cumsum(waiting).max() == chunk_size


@pytest.mark.parametrize(
    ("name", "attribute"), [("test_resnet", "fc"), ("test_vit", "head"), ("test_convnext", "head")]
)
def test_a_head_assigned_by_hand_names_swap(name, attribute):
    model = noisy_model(name)
    setattr(model, attribute, GInvariantHead(model.num_features, 5, group="rot90"))
    with pytest.raises(EdtError, match=r"GInvariantHead\.swap"):
        model.forward_head(
            model.forward_features(torch.rand(2, 3, 32, 32)), pre_logits=name == "test_convnext"
        )


def test_refusals():
    model, images = noisy_model("test_resnet"), torch.rand(2, 3, 32, 32)
    swapped = GInvariantHead.swap(model)
    for call, message in [
        (lambda: GInvariantHead.swap(model, pool="max"), "Unknown pool"),
        (lambda: GInvariantHead.swap(model, Group.symmetric(7)), "1,024 views"),
        (lambda: GInvariantHead.swap(model, Group.cyclic(5))(images), "5 coordinates"),
        (lambda: GInvariantHead.swap(model, chunk_size=0), "chunk_size"),
        (lambda: GInvariantHead.swap(model, pool="attention", train_on_one_view=True), "pool='mean'"),
        (lambda: GInvariantHead.swap(model, mean=0.5), "both mean and std"),
        (lambda: GInvariantHead.swap(swapped), "already swapped"),
        (lambda: GInvariantHead.swap(nn.DataParallel(swapped)), "already swapped"),
        (lambda: GInvariantHead.swap(model, num_classes=-1), "num_classes"),
        (lambda: GInvariantHead.swap(tiny()).reset_classifier(2, "max"), "Only a timm model"),
        (lambda: swapped(images[:, :1]), "number of channels"),
        (lambda: GInvariantHead.swap(tiny(), pool="attention"), "forward_head"),
        (lambda: GInvariantHead.swap(timm.create_model("test_resnet", features_only=True)), "features_only"),
        (
            lambda: GInvariantHead.swap(noisy_model("test_resnet", global_pool="", num_classes=0))(images),
            "global_pool",
        ),
        (lambda: GInvariantHead.swap(noisy_model("test_vit"))(torch.rand(1, 3, 33, 33)), "cannot take"),
        (lambda: swapped(images[0]), r"\(B, C, H, W\)"),
        (lambda: setattr(swapped, "fc", nn.Linear(96, 2)), "reset_classifier"),
    ]:
        with pytest.raises(EdtError, match=message):
            call()
    with pytest.raises(AttributeError, match=r"model\.backbone\.forward_intermediates"):
        swapped.forward_intermediates(images)
    for wrong in (images.byte(), images.numpy()):
        with pytest.raises(TypeError, match="float tensor"):
            swapped(wrong)

"""Each rival against its definition, written out the slow way."""

import copy
from itertools import combinations

import pytest
import torch
from torch import nn
from torch.nn import functional

from training_hooks import cyclegan, methods
from training_hooks.classifier import Classifier
from training_hooks.examples import BalancedBatches, Examples
from training_hooks.methods.mixing import mix_styles
from training_hooks.training import Recipe, evaluate, train

# Three classes in three domains, with empty cells and a cell of one image.
CELLS = torch.tensor([(0, 0)] * 5 + [(1, 0)] * 3 + [(1, 1)] * 4 + [(2, 1)] * 4 + [(2, 2)] * 7 + [(0, 2)])


@pytest.fixture(autouse=True)
def full_precision(monkeypatch):
    monkeypatch.setattr("training_hooks.precision._pays", lambda device: False)


@pytest.fixture
def examples():
    return Examples(torch.randint(256, (len(CELLS), 3, 8, 8), dtype=torch.uint8), CELLS)


@pytest.fixture
def batch(examples):
    return examples.batch(torch.randperm(len(examples)))


@pytest.fixture
def model():
    backbone = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(144, 6), nn.Tanh())
    return Classifier(backbone, 6, 3, early_stages=["0"])


def entropy(logits, labels):
    return functional.cross_entropy(logits, labels, label_smoothing=0.1)


def domains(batch):
    return [(batch.images[batch.domains == d], batch.labels[batch.domains == d]) for d in range(3)]


@pytest.mark.parametrize("name", ["irm", "coral", "dann", "fish", "mixup", "mixstyle"])
def test_classes_count_equally_although_one_fills_most_domains(name):
    cells = torch.tensor([(0, 0), (1, 0), (2, 0), (0, 1), (0, 2), (0, 3)] * 2)
    examples = Examples(torch.zeros(len(cells), 3, 8, 8), cells)
    assert (examples.labels[BalancedBatches(examples, "domain", 600, 0).draw()] == 0).float().mean() > 0.8
    # On blank images, all that can be learned is a prior.
    settings = {"weight": 0, "warm_up": 0} if name == "irm" else {}
    recipe = Recipe(steps=150, batch_size=32, learning_rate=0.05)
    blind = Classifier(nn.Flatten(), 192, 3)
    trained = train(examples, lambda _, given: methods.METHODS[name](blind, given, **settings), recipe)
    assert trained(examples.images[:1]).softmax(1)[0].tolist() == pytest.approx([1 / 3] * 3, abs=0.1)


def test_irm_penalises_the_slope_of_each_domains_risk(model, examples, batch):
    def slope(images, labels):
        scale = torch.ones((), requires_grad=True)
        return torch.autograd.grad(entropy(model(images) * scale, labels), scale)[0]

    risk = sum(entropy(model(x), y) for x, y in domains(batch)) / 3
    penalty = sum(slope(x[::2], y[::2]) * slope(x[1::2], y[1::2]) for x, y in domains(batch)) / 3
    irm = methods.IRM(model, examples, weight=100, warm_up=0.5)
    optimiser = torch.optim.Adam(model.parameters(), lr=0)
    torch.testing.assert_close(irm.update(batch, optimiser, 0.4), risk + penalty)
    torch.testing.assert_close(irm.update(batch, optimiser, 0.5), risk + 100 * penalty)
    assert optimiser.state[model.head.bias]["step"] == 1


def test_coral_matches_means_and_covariances_of_every_pair(model, examples, batch):
    features = [model.features(x) for x, _ in domains(batch)]
    gaps = [
        (a.mean(0) - b.mean(0)).square().mean() + (a.T.cov() - b.T.cov()).square().mean()
        for a, b in combinations(features, 2)
    ]
    risk = sum(entropy(model(x), y) for x, y in domains(batch)) / 3
    torch.testing.assert_close(methods.CORAL(model, examples, 50).loss(batch), risk + 50 * sum(gaps) / 3)


def test_dann_trains_the_adversary_and_sets_the_features_against_it(model, examples, batch):
    dann = methods.DANN(model, examples, weight=3)
    dann.loss(batch).backward()
    confusion = functional.cross_entropy(dann.adversary(model.features(batch.images)), batch.domains)
    own = entropy(model(batch.images), batch.labels) - 3 * confusion
    for loss, weight in ((own, model.backbone[0].weight), (confusion, dann.adversary[0].weight)):
        torch.testing.assert_close(weight.grad, torch.autograd.grad(loss, weight, retain_graph=True)[0])


def test_fish_moves_part_of_the_way_along_a_step_on_each_domain(model, examples, batch):
    start, inner = model.head.weight.detach().clone(), copy.deepcopy(model)
    optimiser = torch.optim.Adam(inner.parameters(), 0.1)
    torch.manual_seed(1)
    for domain in torch.randperm(3):
        images, labels = domains(batch)[domain]
        optimiser.zero_grad()
        entropy(inner(images), labels).backward()
        optimiser.step()
    torch.manual_seed(1)
    methods.Fish(model, examples, share=0.2).update(batch, torch.optim.Adam(model.parameters(), 0.1), 0)
    torch.testing.assert_close(model.head.weight, start + 0.2 * (inner.head.weight - start))


def test_mixup_blends_each_domain_with_the_next_in_a_ring(model, examples, batch):
    mixup = methods.Mixup(model, examples, alpha=2)
    torch.manual_seed(1)
    ring = [domains(batch)[domain] for domain in torch.randperm(3)]
    shares, expected = torch.distributions.Beta(2.0, 2.0).sample((3,)), 0
    for (x, y), (other_x, other_y), share in zip(ring, ring[1:] + ring[:1], shares, strict=True):
        logits = model(share * x + (1 - share) * other_x)
        expected += share * entropy(logits, y) + (1 - share) * entropy(logits, other_y)
    torch.manual_seed(1)
    torch.testing.assert_close(mixup.loss(batch), expected / 3)


def test_mixstyle_blends_channel_statistics_and_keeps_the_pattern():
    features, partners, shares = torch.randn(3, 2, 5, 5) * 3 + 1, torch.tensor([1, 2, 0]), torch.rand(3)
    deviation, mean = torch.std_mean(features, (2, 3), correction=0, keepdim=True)
    own = shares.view(3, 1, 1, 1)
    expected = (own * deviation + (1 - own) * deviation[partners]) * (features - mean) / deviation
    expected += own * mean + (1 - own) * mean[partners]
    torch.testing.assert_close(mix_styles(features, partners, shares), expected)
    last = mix_styles(features.movedim(1, -1), partners, shares, channel_axis=-1)
    torch.testing.assert_close(last.movedim(-1, 1), expected)


def test_mixstyle_acts_only_in_training(model, examples, batch):
    plain = model(batch.images)
    mixstyle = methods.MixStyle(model, examples, alpha=5, p=1)
    assert not torch.allclose(mixstyle(batch.images), plain, atol=1e-4)
    assert torch.equal(mixstyle.eval()(batch.images), plain)


@pytest.mark.parametrize("pixels", [0, 1])
def test_mixstyle_on_the_pixels_gives_a_pattern_another_tint(model, pixels):
    pattern, tints = torch.rand(8, 8), 0.2 + 0.8 * torch.rand(len(CELLS), 3, 1, 1)
    examples, inputs = Examples(pattern * tints, CELLS), []
    model.register_forward_pre_hook(lambda _, given: inputs.extend(given))
    methods.MixStyle(model, examples, alpha=5, pixels=pixels).loss(examples.batch(torch.arange(len(CELLS))))
    new_tints = inputs[0].mean((2, 3), keepdim=True) / pattern.mean()
    torch.testing.assert_close(inputs[0], pattern * new_tints, atol=1e-3, rtol=0)
    assert torch.allclose(new_tints, tints, atol=0.01) == (pixels == 0)


def test_groupdro_raises_each_cells_weight_with_its_loss(model, examples, batch):
    members = [(batch.cells == cell).all(1) for cell in CELLS.unique(dim=0)]
    risks = torch.stack([entropy(model(batch.images[rows]), batch.labels[rows]) for rows in members])
    dro, weights = methods.GroupDRO(model, examples, eta=2), torch.ones(6)
    for _ in range(2):
        weights = functional.normalize(weights * (2 * risks).exp(), p=1, dim=0)
        torch.testing.assert_close(dro.loss(batch), weights @ risks)
    assert dro.loss(examples.batch(torch.arange(6))).isfinite()


def test_crm_trains_on_seen_cells_and_extrapolates_the_bias_to_all(model, examples):
    crm, batch = methods.CRM(model, examples), examples.batch(torch.arange(len(examples)))
    nn.init.normal_(crm.bias)
    by_class, by_domain = model(batch.images).chunk(2, 1)
    likelihood = (by_class[:, :, None] + by_domain[:, None, :]).exp()
    seen, groups, counts = CELLS.unique(dim=0, return_inverse=True, return_counts=True)
    odds = likelihood[:, seen[:, 0], seen[:, 1]] / 6 / crm.bias.exp()
    torch.testing.assert_close(crm.loss(batch), functional.cross_entropy(odds.log(), groups))

    crm.eval().finish(examples)
    drawn = 1 / (6 * counts[groups])
    bias = (likelihood * (drawn / odds.sum(1))[:, None, None]).sum(0)
    expected = functional.normalize((likelihood / bias).sum(2), p=1)
    torch.testing.assert_close(crm(batch.images).softmax(1), expected)


def test_crm_never_predicts_a_class_that_has_no_image(examples):
    trained = train(examples.select(examples.labels != 1), methods.CRM, Recipe(steps=2, batch_size=4))
    assert trained(torch.rand(4, 3, 8, 8)).softmax(1)[:, 1].tolist() == [0] * 4


def test_crm_is_the_same_wherever_the_label_stands_among_three_factors(model, examples):
    cells = torch.cat([CELLS, torch.arange(len(CELLS))[:, None] % 2], 1)
    first, last = Examples(examples.images, cells), Examples(examples.images, cells.roll(-1, 1), label_axis=2)
    one, other = methods.CRM(model, first), methods.CRM(copy.deepcopy(model), last)
    other.model.head.weight.data = one.model.head.weight.data.roll(-3, 0)
    one.finish(first)
    other.finish(last)
    images = torch.rand(4, 3, 8, 8)
    torch.testing.assert_close(one(images), other(images))


@pytest.mark.parametrize("method", [methods.ColorJitter, methods.TrivialAugment])
def test_each_image_gets_its_own_augmentation(method, model, examples):
    batch = examples.batch(torch.zeros(16, dtype=torch.long))
    assert len(method(model, examples).augment(batch).unique(dim=0)) > 8


def test_cyclegan_losses_are_those_of_two_generators_and_two_discriminators():
    generator, critic = cyclegan.Generator(3, 2), cyclegan.Discriminator(3, 2)
    images, values = torch.rand(4, 3, 9, 12), torch.tensor([0, 0, 1, 1])

    def gap(a, b):
        return ((2 * a - 1) - (2 * b - 1)).abs().mean()

    expected = contest = 0
    for real, others, own in zip(images.chunk(2), images.chunk(2)[::-1], values.chunk(2), strict=True):
        fake = generator(real, 1 - own)
        expected += (critic(fake, 1 - own) - 1).square().mean()
        expected += 10 * gap(generator(fake, own), real) + 5 * gap(generator(real, own), real)
        contest += ((critic(others, 1 - own) - 1).square().mean() + critic(fake, 1 - own).square().mean()) / 2
    loss, fakes = cyclegan.generator_loss(generator, critic, images, values, 10, 0.5)
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(cyclegan.discriminator_loss(critic, images, fakes.flip(0), values), contest)


def test_cyclegan_learns_to_recolour():
    values = torch.arange(64) % 2
    ink = (torch.rand(64, 1, 4, 4) < 0.4).repeat_interleave(2, 2).repeat_interleave(2, 3)
    colours = torch.eye(3)[:, :, None, None]
    generator = cyclegan.fit_cyclegan(Examples(ink * colours[values], values[:, None]), values, steps=300)
    truth = ink * colours[1 - values]
    assert (generator(ink * colours[values], 1 - values) - truth).abs().mean() < 0.3 * 2 * truth.mean()


@pytest.mark.parametrize("name", [name for name in methods.METHODS if name != "edt"])
@pytest.mark.parametrize("cells", [CELLS, CELLS * torch.tensor([1, 0])], ids=["sparse", "one domain"])
def test_every_rival_learns_where_domains_lack_classes(name, cells):
    images = torch.zeros(len(cells), 3, 8, 8)
    for image, label in zip(images, cells[:, 0], strict=True):
        image[:, :, :: 1 + label] = 1
    examples, settings = Examples(images, cells), {"steps": 50} if name == "cyclegan" else {}
    # Fish goes only a part of each step's way.
    recipe = Recipe(steps=80 if name == "fish" else 40, batch_size=12)
    trained = train(examples, lambda *given: methods.METHODS[name](*given, **settings), recipe)
    assert trained(images).isfinite().all()
    assert evaluate(trained, examples).accuracy > 0.6

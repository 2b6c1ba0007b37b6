import torch

from edt_augment._support.seeding import seeded_training


def test_only_the_training_device_is_reseeded_and_it_is_restored(monkeypatch):
    """With generators on the CPU standing in for those of two GPUs."""
    gpus = [torch.Generator().manual_seed(seed) for seed in (10, 11)]
    monkeypatch.setattr(torch, "Generator", lambda device: type(gpus[0])())
    monkeypatch.setattr(torch.cuda, "get_rng_state", lambda device: gpus[device.index].get_state())
    monkeypatch.setattr(torch.cuda, "set_rng_state", lambda state, gpu: gpus[gpu.index].set_state(state))
    monkeypatch.setattr(torch.cuda, "manual_seed_all", lambda seed: [gpu.manual_seed(seed) for gpu in gpus])
    with seeded_training(5, torch.device("cuda:1")):
        assert [gpu.initial_seed() for gpu in gpus] == [10, 5]
    assert [gpu.initial_seed() for gpu in gpus] == [10, 11]


def test_training_is_in_float32_whatever_the_default():
    torch.set_default_dtype(torch.float64)
    try:
        with seeded_training(0, torch.device("cpu")):
            assert torch.ones(1).dtype == torch.float32
        assert torch.ones(1).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)

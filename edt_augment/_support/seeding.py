"""Training that neither depends on the caller's state nor disturbs it."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def seeded_training(seed: int, device: torch.device) -> Iterator[None]:
    """Our own random stream and gradient mode, whatever the caller's are."""
    on_gpu = device.type == "cuda"
    with (
        torch.random.fork_rng(devices=[device] if on_gpu else []),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
    ):
        (torch.manual_seed if on_gpu else torch.default_generator.manual_seed)(seed)
        yield

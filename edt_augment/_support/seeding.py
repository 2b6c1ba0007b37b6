"""Training that neither depends on the caller's state nor disturbs it."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def seeded_training(seed: int, device: torch.device) -> Iterator[None]:
    """Our own random stream and gradient mode, whatever the caller's are."""
    devices = [] if device.type == "cpu" else [device]
    with (
        torch.random.fork_rng(devices, device_type=device.type),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
    ):
        # Not torch.manual_seed, which would also reseed the devices that are not restored.
        torch.default_generator.manual_seed(seed)
        if devices:
            state = torch.Generator(device).manual_seed(seed).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
        yield

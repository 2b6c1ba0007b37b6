"""Where mixed precision pays, and where it must be off."""

from contextlib import AbstractContextManager, nullcontext

import torch


def computes_in_bfloat16(device: torch.device) -> bool:
    """Whether the hardware has bfloat16 instructions. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # Older versions of torch cannot say.
    capabilities: dict[str, bool] = getattr(torch.cpu, "get_capabilities", dict)()
    return device.type == "cpu" and any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))


def full_precision(device: torch.device) -> AbstractContextManager:
    """Turns autocast off: its 8 bits would show as bands in a colour, and as whole pixels in a warp."""
    is_on = device.type != "meta" and torch.is_autocast_enabled(device.type)
    return torch.autocast(device.type, enabled=False) if is_on else nullcontext()

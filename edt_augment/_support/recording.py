"""Whether torch is recording the code as a graph."""

import torch


def is_recording() -> bool:
    """True under torch.compile, torch.export and torch.jit.trace, where no step may depend on the pixels."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()

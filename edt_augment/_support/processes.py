"""The processes that torchrun or `accelerate launch` started, or just this one."""

import atexit
import os
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    import torch

Content = TypeVar("Content")
# A process may wait for another to finish a whole training run.
LONGEST_WAIT = timedelta(days=7)


def launched_as_main() -> bool:
    """Whether this is the one process that writes results."""
    return os.environ.get("RANK", "0") == "0" or os.environ.get("WORLD_SIZE", "1") == "1"


def _leave() -> None:
    """A group's threads must end before the interpreter does, or they can abort a finished process."""
    from torch import distributed

    if distributed.is_initialized():
        distributed.destroy_process_group()


@dataclass(frozen=True)
class Processes:
    """This process's place among its peers, which must all make the same exchanges in the same order."""

    device: "torch.device"
    rank: int = 0
    count: int = 1

    @classmethod
    def join(cls, device: "torch.device") -> "Processes":
        """Meet the other processes, if there are any. With GPUs, each process takes its own."""
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            return cls(device)
        from accelerate import PartialState
        from torch import distributed

        if not distributed.is_initialized():
            atexit.register(_leave)
        state = PartialState(cpu=device.type == "cpu", timeout=LONGEST_WAIT)
        return cls(state.device, state.process_index, state.num_processes)

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def share(self, items: Any) -> Any:
        """This process's part of a sequence that every process holds."""
        return items[self.rank :: self.count]

    def sum(self, tensor: "torch.Tensor") -> "torch.Tensor":
        if self.count == 1:
            return tensor
        from accelerate.utils import reduce

        return reduce(tensor.to(self.device), "sum").to(tensor.device)

    def gather(self, items: list[Content]) -> list[Content]:
        """Every process's `items`, joined in the order of their ranks."""
        if self.count == 1:
            return items
        from accelerate.utils import gather_object

        return gather_object(items)

    def from_main(self, content: Content) -> Content:
        """The main process's `content`, in every process."""
        if self.count == 1:
            return content
        from accelerate.utils import broadcast_object_list

        return broadcast_object_list([content])[0]

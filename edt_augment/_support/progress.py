"""How long work reports its progress."""

from collections.abc import Callable

# Called with a task's description, the steps done and the steps in all.
Progress = Callable[[str, int, int], None]


def silent(task: str, done: int, total: int) -> None:
    """The report that nobody watches."""

"""The three forms in which edt-audit gives each of its results."""

from abc import ABC, abstractmethod
from typing import Any

from edt_augment.reports.terminal import Terminal


class View(ABC):
    @abstractmethod
    def as_json(self) -> dict[str, Any]: ...

    @abstractmethod
    def html(self) -> str: ...

    @abstractmethod
    def show(self, terminal: Terminal) -> None: ...

    @property
    def next_step(self) -> str:
        """The last lines in a terminal. They are printed as they are, so that a command can be pasted."""
        return ""

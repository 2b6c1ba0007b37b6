"""What every family's fitter offers, and where it is found."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Generic, TypeVar

from edt_augment.families import Family
from edt_augment.fitting.context import FitContext
from edt_augment.fitting.evidence import Evidence

F = TypeVar("F", bound=Family)


@dataclass(frozen=True)
class Fitter(ABC, Generic[F]):
    context: FitContext

    @abstractmethod
    def forms(self, evidence: Evidence) -> Iterator[F]:
        """Fit the family's forms one by one, the cheapest to apply first. The caller may stop early."""

    def forms_by_factor(self, evidence: Mapping[str, Evidence]) -> dict[str, Iterator[F]]:
        """The forms for several factors. A fitter that learns them together overrides this."""
        return {name: self.forms(part) for name, part in evidence.items()}

    def refit(self, family: F, evidence: Evidence) -> F:
        """A new family of the same form, fitted on other evidence; or `family`, if that is not worth it."""
        return family


def fitter_for(name: str, context: FitContext) -> Fitter:
    """The one `Fitter` class that the module `edt_augment.fitting.<name>` holds."""
    members = vars(import_module(f"{__package__}.{name}")).values()
    (found,) = (it for it in members if isinstance(it, type) and issubclass(it, Fitter) and it is not Fitter)
    return found(context)

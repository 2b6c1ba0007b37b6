"""What every family's fitter offers, and where it is found."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib import import_module
from inspect import getmembers, isclass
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
    """The one `Fitter` that is defined in the module or package `edt_augment.fitting.<name>`."""
    home = f"{__package__}.{name}"
    classes = [it for _, it in getmembers(import_module(home), isclass) if issubclass(it, Fitter)]
    (found,) = (it for it in classes if f"{it.__module__}.".startswith(f"{home}."))
    return found(context)

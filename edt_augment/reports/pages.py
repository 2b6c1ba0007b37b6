"""Rendering templates into pages that need no other file."""

import os
from functools import cache
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from edt_augment._support.atomic import atomic_path


@cache
def _environment(package: str) -> Environment:
    loader = ChoiceLoader([PackageLoader(package, ""), PackageLoader(__package__)])
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["thousands"] = "{:,}".format
    return environment


def render(template: str, package: str = __package__, /, **context: Any) -> str:
    """Fill in a template from `package`'s folder or from ours. Everything in `context` is escaped."""
    return _environment(package).get_template(template).render(context)


def write_page(path: str | os.PathLike[str], html: str) -> None:
    with atomic_path(path) as temporary:
        temporary.write_text(html, encoding="utf-8", errors="replace")

"""The patients, slides and the like that two tables both name."""

from collections.abc import Collection, Iterator
from typing import Any

from edt_augment.algebra import Factor, name_key
from edt_augment.data import roles
from edt_augment.data.blanks import without_marks
from edt_augment.data.columns import Column, as_columns, encode


def shared_subjects(first: Any, second: Any, exempt: Collection[str]) -> Iterator[tuple[str, Column, Column]]:
    """Each such column's name, and its rows in the two tables. A subject has one code in both."""
    first, second = as_columns(first), as_columns(second)
    for name in filter(roles.is_named_as_subject, first):
        alike = [other for other in second if roles.subject_of(other) == roles.subject_of(name)]
        if not alike or name_key(name) in map(name_key, exempt):
            continue
        # Where there is a `patient_id` and a `patient_name`, each goes with its own.
        title = max(alike, key=lambda other: roles.name_words(other) == roles.name_words(name))
        ours, theirs = encode(first[name]), encode(second[title])
        if ours is None or theirs is None:
            continue
        ours, theirs = (without_marks(name, column.merged())[0] for column in (ours, theirs))
        if len(ours) > 1:
            known = Factor(name, tuple(ours.values))
            every = Factor(name, (*known.values, *(value for value in theirs.values if value not in known)))
            yield name, ours, theirs.recoded(list(every.values), map(every.code, theirs.values))

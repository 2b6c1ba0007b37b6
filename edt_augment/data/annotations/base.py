"""What the readers of annotated data sets give."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from edt_augment._support.errors import first_of
from edt_augment.data.paths import PathList

if TYPE_CHECKING:
    import polars as pl

# One object, as COCO writes it: `category_id`, and any of `bbox`, `segmentation`, `keypoints` and `iscrowd`.
Record = dict[str, Any]
# Height and width.
Size = tuple[int, int]
BACKGROUND = re.compile(r"(?i)_*(background|bg|void|unlabell?ed|none)_*")


class Annotations(ABC):
    """What is marked in each image of a data set. A row is an image's place in the whole listing.

    Attributes:
        classes: each class's name, by the number that the data set gives it.
        inputs: the files that describe the set, and the folders that are searched for its images.
    """

    classes: Mapping[int, str]
    inputs: tuple[Path, ...]

    @abstractmethod
    def stored(self, row: int) -> bytes:
        """An image's annotations, as they stand in their file."""


class Instances(Annotations):
    """Annotations of single objects.

    Attributes:
        label_offset: what is added to a class's number so that 0 is left for the background.
        has_masks: whether any object has an outline or a mask.
        keypoints: the most that any object has.
        mirrored: for a class with left and right keypoints, their order in a mirror image.
    """

    label_offset: int
    has_masks: bool
    keypoints: int
    mirrored: Mapping[int, Sequence[int]]

    @abstractmethod
    def records(self, row: int, size: Size) -> list[Record]:
        """The objects in an image of this size, in pixels."""


@dataclass
class Listing:
    """A data set as it was read.

    Attributes:
        columns: what it says of each image.
        ids: each image's id, if the format has them.
        home: the folder in which a table of domains may lie.
        notes: what is wrong with it, but can be lived with.
    """

    paths: PathList
    columns: dict[str, Any]
    annotations: Annotations
    origin: str
    home: Path
    ids: list[str] | None = None
    notes: list[str] = field(default_factory=list)


def class_lists(counts: Any, numbers: Any, classes: Mapping[int, str]) -> "pl.Series":
    """For each image, the names of its objects. `numbers` holds their classes, image after image."""
    import polars as pl

    names = pl.Series(numbers, dtype=pl.Int64).replace_strict(classes, return_dtype=pl.String)
    rows = pl.DataFrame({"row": np.arange(len(counts))})
    objects = pl.DataFrame({"row": np.repeat(rows["row"], counts), "name": names.cast(pl.String)})
    lists = rows.join(objects.group_by("row").agg("name"), "row", "left", maintain_order="left")
    return lists["name"].fill_null([])


def outside_note(count: int, first: str) -> str:
    return first_of(count, first, "box reaches outside its image", "boxes reach outside their images")

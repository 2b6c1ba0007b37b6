"""From users' files and tables to coded factors and arrays of pixels. Only `sample` imports torch."""

from edt_augment.data.columns import EMPTY, as_columns, find_column, named_column
from edt_augment.data.holding_out import copy_ids, hold_out, tied
from edt_augment.data.images import ImageSource, open_images
from edt_augment.data.incomplete import Incomplete, mark_cells
from edt_augment.data.labels import are_binary
from edt_augment.data.links import cell_values, describe_cell, require_linked
from edt_augment.data.reading import read_data
from edt_augment.data.roles import MODEL_MARK, OBJECTS
from edt_augment.data.splits import SplitSpec
from edt_augment.data.stand_ins import with_unlabelled
from edt_augment.data.subjects import shared_subjects
from edt_augment.data.table import Table, build_table, code_table
from edt_augment.data.tags import NO_TAG, Tags
from edt_augment.data.targets import check_targets

__all__ = [
    "EMPTY",
    "MODEL_MARK",
    "NO_TAG",
    "OBJECTS",
    "ImageSource",
    "Incomplete",
    "SplitSpec",
    "Table",
    "Tags",
    "are_binary",
    "as_columns",
    "build_table",
    "cell_values",
    "check_targets",
    "code_table",
    "copy_ids",
    "describe_cell",
    "find_column",
    "hold_out",
    "mark_cells",
    "named_column",
    "open_images",
    "read_data",
    "require_linked",
    "shared_subjects",
    "tied",
    "with_unlabelled",
]

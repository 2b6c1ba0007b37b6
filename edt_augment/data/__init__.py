"""From users' files and tables to coded factors and arrays of pixels. Importing it loads no torch."""

# ruff: noqa: F401
from edt_augment.data.building import build_table, code_table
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
from edt_augment.data.table import Table
from edt_augment.data.tags import NO_TAG, Tags
from edt_augment.data.targets import check_targets

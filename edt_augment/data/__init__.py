"""From users' files and tables to coded factors and arrays of pixels. Only `sample` imports torch."""

from edt_augment.data.images import ImageSource, open_images
from edt_augment.data.links import require_linked
from edt_augment.data.reading import read_data
from edt_augment.data.splits import SplitSpec
from edt_augment.data.table import Table, build_table, code_table

__all__ = [
    "ImageSource",
    "SplitSpec",
    "Table",
    "build_table",
    "code_table",
    "open_images",
    "read_data",
    "require_linked",
]

"""Fitting and judging the detail family, on patches at the images' own resolution."""

from edt_augment.fitting.detail.finishing import Finish, finished  # noqa: F401
from edt_augment.fitting.detail.fitting import DetailFitter  # noqa: F401
from edt_augment.fitting.detail.links import on_patches  # noqa: F401
from edt_augment.fitting.detail.prospects import most_forms  # noqa: F401

"""From a table and its images to an augmenter: evidence, the ladder of families, readers and figures."""

# ruff: noqa: F401
from edt_augment.fitting.context import FitContext
from edt_augment.fitting.evidence import Evidence
from edt_augment.fitting.fit import check_family, fit_table, usable_device
from edt_augment.fitting.sampling import draw_sample
from edt_augment.fitting.unet.checkpoints import remove_checkpoints
from edt_augment.fitting.unet.objective import evidence_loss
from edt_augment.fitting.unet.settings import UNetSettings

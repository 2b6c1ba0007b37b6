"""The inner parts that `training_hooks` builds on. They are not in the manual, and may change."""

# ruff: noqa: F401
from edt_augment._support.atomic import atomic_path, make_writable_folder
from edt_augment._support.errors import listing, unknown, warn_of
from edt_augment._support.formats import OVERSHOOT, full_scale, to_unit
from edt_augment._support.keys import IMAGE_KEYS, LABEL_KEYS
from edt_augment._support.limits import require_at_most
from edt_augment._support.precision import computes_in_bfloat16, full_precision
from edt_augment._support.processes import Processes, launched_as_main
from edt_augment._support.progress import Progress, silent
from edt_augment._support.schedule import rate_share
from edt_augment._support.seeding import seeded_training
from edt_augment._support.timm_models import create_timm_model
from edt_augment.applying import Draw, where_active
from edt_augment.applying.values import code_column, require_known_names, value_column
from edt_augment.augmenter import as_augmenter
from edt_augment.compositional import CompositionalModel
from edt_augment.compositional.energies import cell_loss, cell_totals, class_logits
from edt_augment.compositional.head import domain_sizes
from edt_augment.compositional.model import two_or_more
from edt_augment.compositional.stages import middle_stages
from edt_augment.compositional.taps import Rows, Taps
from edt_augment.data.class_folders import class_layout
from edt_augment.data.sample import small_shape
from edt_augment.discovery.column import Discovery, discover_in
from edt_augment.discovery.encoder import Encoder
from edt_augment.discovery.reading import read_domains
from edt_augment.families.unet import UNetFamily
from edt_augment.families.unet.losses import augmenter_loss
from edt_augment.invariance.lattice import SequenceLattice
from edt_augment.invariance.verdicts import require_better_than_guessing, verdict_on
from edt_augment.kernels.base import run
from edt_augment.model.actions import Actions
from edt_augment.model.reader import UNKNOWN
from edt_augment.model.storage import checksum
from edt_augment.reports.cell_map import CellMap, Tile, cell_map
from edt_augment.reports.pages import render, write_page
from edt_augment.reports.wording import counted, printable
from edt_augment.sampler import Sampler
from edt_augment.swapping import Normalisation, Statistic

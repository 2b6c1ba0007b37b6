"""The largest inputs that are accepted. Each is checked before the work that it would make slow."""

from edt_augment._support.errors import EdtError

MAX_PIXELS = 150_000_000
MAX_CHANNELS = 64
MAX_ROWS = 20_000_000
MAX_MANIFEST_BYTES = 4 * 2**30
MAX_IMAGE_FIELDS = 256
MAX_MASK_CLASSES = 1_000
MAX_FACTORS = 32
# A learned factor has parameters for each value; a label or a column that only matches images has none.
MAX_LEARNED_VALUES = 1_000
MAX_VALUES = 100_000
MAX_EDT_BYTES = 2**30
MAX_FILLED_IMAGES = 2_000_000
MAX_WEIGHTED_CELLS = 1_000_000
MAX_HEAD_DOMAINS, MAX_HEAD_CELLS = 10_000, 4_000_000
# Groups: the elements that are listed, the numbers that those hold, and the elements of a product table.
MAX_GROUP_ORDER, MAX_LISTED_ENTRIES, MAX_TABLE_ORDER = 50_000, 2**25, 1024
MAX_DENSE_DEGREE = 4096
MAX_EQUIVARIANT_WEIGHTS = 2**26
MAX_CANDIDATES = 8


def require_at_most(limit: int, count: int, subject: str, unit: str, fix: str) -> None:
    """Raise "<subject> has <count> <unit>; the limit is <limit>. <fix>" if `count` is over `limit`."""
    if count > limit:
        raise EdtError(f"{subject} has {count:,} {unit}; the limit is {limit:,}. {fix}")

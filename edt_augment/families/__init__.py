"""The kinds of model for a factor's actions. A new one is a file here and a line in `FAMILIES`."""

from edt_augment._support.errors import unknown
from edt_augment.families.base import Family
from edt_augment.families.colour import ColourFamily
from edt_augment.families.gain import GainFamily
from edt_augment.families.unet import UNetFamily
from edt_augment.families.warp import WarpFamily

# The rungs of the ladder, cheapest first.
FAMILIES: dict[str, type[Family]] = {
    "colour": ColourFamily,
    "gain": GainFamily,
    "warp": WarpFamily,
    "unet": UNetFamily,
}


def check_family(name: str) -> None:
    """Refuse what is neither a family's name nor "auto"."""
    if name != "auto" and name not in FAMILIES:
        raise unknown("family", name, ["auto", *FAMILIES])


def application_rank(family: Family) -> int:
    """Actions apply from the top rung down, as an image is formed: content, pose, light, camera."""
    return -max(list(FAMILIES).index(part.name) for part in family.parts)


__all__ = ["FAMILIES", "Family", "application_rank", "check_family"]

"""The learning-rate schedule of everything that the library trains."""


def rate_share(step: int, steps: int, rising: float | None = None, falling: float | None = None) -> float:
    """The share of the peak rate at `step`, from 0. It rises in a line, holds, and falls in a line to zero.

    Args:
        rising: the steps over which it rises; by default a tenth of them.
        falling: the steps over which it falls; by default all the others.
    """
    rising = steps / 10 if rising is None else rising
    falling = steps - rising if falling is None else falling
    return min(1, (step + 1) / max(rising, 1), (steps - step) / max(falling, 1))

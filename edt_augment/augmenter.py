"""The fitted result: factors, and the actions learned for them."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from torch import Tensor

from edt_augment._support.errors import EdtError, listing
from edt_augment._support.locations import local_file
from edt_augment.algebra import Factor, Grid, Reach
from edt_augment.applying import Applier
from edt_augment.applying.channel_order import ChannelOrder, is_bgr, swap_red_and_blue
from edt_augment.applying.likeness import made_like
from edt_augment.families import Family
from edt_augment.model import storage
from edt_augment.model.actions import Actions
from edt_augment.model.appearance import Appearance
from edt_augment.model.orbit import LearnedOrbit
from edt_augment.model.overview import overview_html
from edt_augment.model.reader import UNKNOWN, Reader

Image = TypeVar("Image")


class Augmenter:
    """Changes an image's factors. Made by `edt_augment.fit` or `edt_augment.load`.

    It is no `nn.Module`, because `apply` means something else there; `actions` is one.

    Attributes:
        grid: the factors, and the cells that the training data held.
        labels: the factors that the user's model predicts.
        channels: the channels of the images it was fitted on.
        alpha: whether those images also had an alpha channel.
        summary: the fit's figures, as JSON data.
        appearance: what the fitted images look like, against which transforms check theirs.
    """

    def __init__(
        self,
        grid: Grid,
        labels: Sequence[str],
        actions: Actions,
        channels: int,
        alpha: bool = False,
        summary: Mapping[str, Any] | None = None,
        appearance: Appearance | None = None,
    ) -> None:
        self.grid = grid
        self.labels = tuple(labels)
        self.actions = actions
        self.channels = channels
        self.alpha = alpha
        self.summary = dict(summary or {})
        self.appearance = appearance
        self.applier = Applier(actions, channels, alpha)

    @property
    def factors(self) -> tuple[Factor, ...]:
        return self.grid.factors

    @property
    def learned(self) -> tuple[str, ...]:
        """The factors that it can change."""
        return tuple(self.factors[axis].name for axis in sorted(self.actions.axes))

    @property
    def domains(self) -> tuple[str, ...]:
        """The factors that it can change and that are not labels."""
        return tuple(name for name in self.learned if name not in self.labels)

    def reach(self) -> Reach:
        """The cells that are seen or can be filled."""
        return self.grid.reach(self.learned, fitted=True)

    def learned_axis(self, name: str) -> int:
        """The position of a factor that it can change."""
        axis = self.grid.axis(name)
        if axis not in self.actions.axes:
            verdict = self.summary.get("factors", {}).get(name, {}).get("verdict")
            raise EdtError(
                f"This augmenter cannot change {name!r}. "
                + (verdict or f"Fit it with --factor {name} to learn that.")
                + f" It can change: {listing(self.learned) or 'nothing'}."
            )
        return axis

    def family(self, name: str) -> Family:
        return self.actions.family(self.learned_axis(name))

    def reader(self, name: str) -> Reader:
        return self.actions.reader(self.learned_axis(name))

    def apply(
        self,
        image: Image,
        target: Mapping[str, Any] | None = None,
        source: Mapping[str, Any] | None = None,
        *,
        like: Any = None,
        channel_order: ChannelOrder = "rgb",
    ) -> Image:
        """Give `image` the `target` values, or the domains and look of the image `like`; deterministically.

        Args:
            image: a PIL image, an HW or HWC array, or a (..., C, H, W) tensor; integers over their full
                range, or floats in [0, 1]. The result is of the same kind.
            target: the new value of each factor to change.
            source: present values. Those left out are read from the image. A factor that cannot be
                read, or whose value is None, is left alone.
            like: one image, of any size. Its domains are read, unless `target` has them.
            channel_order: "bgr" for images as `cv2.imread` gives them.
        """
        if target is None and like is None:
            raise EdtError("apply needs a target, as in {'lab': 'north'}, or another image as like=.")
        if isinstance(target, str) or isinstance(source, str):
            raise TypeError("target and source map a factor's name to its value, as in {'lab': 'north'}.")
        wanted = {self.learned_axis(name): value for name, value in (target or {}).items()}
        target_codes = {axis: self.factors[axis].exact_code(it, target=True) for axis, it in wanted.items()}
        given = {self.grid.axis(name): value for name, value in (source or {}).items()}
        source_codes = {
            axis: UNKNOWN if value is None else self.factors[axis].exact_code(value)
            for axis, value in given.items()
        }
        in_order = swap_red_and_blue if is_bgr(channel_order, self.channels) else lambda same: same
        if like is None:
            return in_order(self.applier.apply(in_order(image), target_codes, source_codes))
        domains = list(map(self.grid.axis, self.domains))
        return in_order(
            made_like(self.applier, in_order(image), in_order(like), domains, target_codes, source_codes)
        )

    def read(self, image: Any, *, channel_order: ChannelOrder = "rgb") -> dict[str, Any]:
        """The present value of each learned factor, None where it cannot tell; for a batch, in lists."""
        codes = self.applier.read(swap_red_and_blue(image) if is_bgr(channel_order, self.channels) else image)
        return {self.factors[axis].name: _values(self.factors[axis], codes[axis]) for axis in sorted(codes)}

    def orbit(self, name: str) -> LearnedOrbit:
        """The factor's actions as a group for `GInvariantHead.swap`."""
        # The commonest value is the one that the family knows best.
        commonest = np.bincount(self.grid.seen[:, self.grid.axis(name)], self.grid.counts).argmax()
        return LearnedOrbit(self.family(name), self.reader(name), int(commonest))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an `.edt` file atomically, replacing any at `path`."""
        storage.write(path, storage.Contents(*(getattr(self, name) for name in storage.Contents._fields)))

    def state_dict(self) -> dict[str, Tensor]:
        return self.actions.state_dict()

    def load_state_dict(self, state: Mapping[str, Tensor], strict: bool = True) -> None:
        """Take new weights, such as those of joint training."""
        self.actions.load_state_dict(state, strict)
        self.applier = Applier(self.actions, self.channels, self.alpha)

    def __repr__(self) -> str:
        return f"Augmenter({', '.join(f'{name}: {self.family(name).form}' for name in self.learned)})"

    def _repr_html_(self) -> str:
        forms = {name: self.family(name).form for name in self.learned}
        return overview_html(self.grid, self.labels, forms, self.summary)


def _values(factor: Factor, codes: Any) -> Any:
    if isinstance(codes, list):
        return [_values(factor, code) for code in codes]
    return None if codes == UNKNOWN else factor.value(codes)


def load(path: str | os.PathLike[str]) -> Augmenter:
    """Open an `.edt` file, or `hf://owner/repo[@revision]/file.edt`, on the CPU. Nothing in it is run."""
    return Augmenter(*storage.read(local_file(path)))


def as_augmenter(augmenter: Augmenter | str | os.PathLike[str]) -> Augmenter:
    """What users pass for an augmenter: one, or the path of its file."""
    if isinstance(augmenter, str | os.PathLike):
        return load(augmenter)
    if not isinstance(augmenter, Augmenter):
        raise TypeError(f"Expected an Augmenter or the path of one, not {type(augmenter).__name__}.")
    return augmenter

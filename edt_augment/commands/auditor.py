"""The work of edt-audit on a data set. Torch is imported only by the steps that open images."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edt_augment._support.errors import EdtError
from edt_augment.commands import shell
from edt_augment.data import EMPTY, ImageSource, Table, build_table
from edt_augment.data.audit import Audit
from edt_augment.reports.audit_views import AuditView
from edt_augment.reports.view import View

if TYPE_CHECKING:
    from edt_augment.checking.feeding import Preparation, Runner
    from edt_augment.discovery.column import Discovery
    from edt_augment.discovery.encoder import Encoder
    from edt_augment.reports.pick_views import Picks


@dataclass
class Auditor:
    """
    Attributes:
        name: the data's.
        roles: the arguments of `build_table` that give the columns their roles.
        budget: how many images to pick for labelling.
        found: the result of `discover`, which also adds to `columns` and `roles`.
    """

    name: str
    source: ImageSource | None
    columns: dict[str, Any]
    roles: dict[str, Any]
    encoder_name: str | None
    device: str
    budget: int | None
    found: "Discovery | None" = None

    def discover(self, save: Path | None) -> None:
        from edt_augment.discovery.column import discover_in
        from edt_augment.discovery.saving import require_savable, save_looks

        source = self._images("--discover")
        if save is not None:
            require_savable(save, source)
        with shell.progress_bars() as bars:
            found = discover_in(source, self.columns, encoder=self._encoder, progress=bars, **self.roles)
        if save is not None and found.added:
            save_looks(save, source, found)
        elif save is not None:
            print(shell.printable(f"There is no new column, so {save} was not written."), file=sys.stderr)
        self.found, self.columns, self.roles["factors"] = found, found.columns, found.factors

    def audit_data(self, fit_command: Callable[[Table], str]) -> View:
        sheets = []
        if self.found:
            from edt_augment.reports.look_sheets import NoLooksView, look_sheets

            if self.found.table is None:
                return NoLooksView(self.name, self.found)
            table, sheets = self.found.table, look_sheets(self._images("--discover"), self.found)
        else:
            # An audit changes no image, so it can show the columns to someone who has yet to name the label.
            table = build_table(self.columns, ask_for_label=False, **self.roles)
        table = self._with_read_domains(table)
        notes = [*table.notes, *self._image_notes()]
        picks = self._picks(table, notes)
        return AuditView(self.name, Audit(table), notes, fit_command(table), picks, self.found, sheets)

    def audit_model(
        self, name: str, checkpoint: Path | None, augmenter_file: Path | None, feeding: dict[str, Any]
    ) -> View:
        source = self._images("--model")

        from edt_augment.augmenter import load
        from edt_augment.checking.check import check_model
        from edt_augment.checking.checkpoints import load_model
        from edt_augment.checking.feeding import Runner
        from edt_augment.checking.picking import require_choice
        from edt_augment.fitting import usable_device
        from edt_augment.reports.check_views import CheckView

        augmenter, roles = None if augmenter_file is None else load(augmenter_file), dict(self.roles)
        if not roles["label"] and (labelled := self.found.required_table() if self.found else augmenter):
            roles["label"] = labelled.labels
        if self.budget:
            require_choice(table := build_table(self.columns, **roles), self.budget)
        model, notes = load_model(name, checkpoint, augmenter, feeding["size"])
        model.to(usable_device(self.device))
        del roles["pair_by"]
        with shell.progress_bars() as bars:
            check = check_model(
                model, source, self.columns, augmenter=augmenter, progress=bars, **roles, **feeding
            )
        picks, notes = None, [*source.notes, *notes, *check.notes]
        if self.budget:
            own = None if self.encoder_name else (Runner(model, source.channels), check.preparation)
            picks = self._picks(table, notes, own)
        return CheckView(self.name, Path(checkpoint or name).name, check, notes, picks)

    def _picks(
        self, table: Table, notes: list[str], model: "tuple[Runner, Preparation] | None" = None
    ) -> "Picks | None":
        """The images to label, by the features of `model` or else of the encoder. It adds to `notes`."""
        if self.budget is None:
            return None
        source = self._images("--budget")

        from edt_augment.checking.feeding import read_for
        from edt_augment.checking.picking import pick, require_choice
        from edt_augment.reports.pick_views import Picks

        def describe(rows: Any) -> Any:
            if model is None:
                return self._encoder.contents(source, rows, bars)
            runner, prepared = model
            return runner.features(read_for(prepared, source, rows, "Describing images", bars), prepared)

        require_choice(table, self.budget)
        with shell.progress_bars() as bars:
            rows, more = pick(table, self.budget, describe)
        notes += more
        if not (model or self.encoder_name):
            notes += ["A pretrained encoder picks better images to label, as in --encoder resnet18.a1_in1k."]
        return Picks(source, table, rows, "the model's own features" if model else self._encoder.description)

    def _with_read_domains(self, table: Table) -> Table:
        """`read_domains`, but a table whose images cannot be opened is still audited."""
        axes = [table.grid.axis(name) for name in table.learned]
        if self.source is None or EMPTY not in table.incomplete.codes[:, axes]:
            return table
        from edt_augment.discovery.reading import read_domains

        encoder = self._encoder
        try:
            with shell.progress_bars() as bars:
                return read_domains(self.source, table, encoder=encoder, progress=bars)
        except EdtError as error:
            return replace(table, notes=(*table.notes, f"The empty domains were not read. {error}"))

    def _image_notes(self) -> list[str]:
        """A plain audit opens no image, but a wrong root is better heard of now."""
        if (source := self.source) is None:
            return ["No column holds image paths. edt-fit needs one."]
        notes = list(source.notes)
        # Reading annotations has looked for every image already.
        if not source.annotations and source.path(0) is not None and not source.items.exists(0):
            notes += [f"The first image, {source.items.name(0)!r}, was not found. edt-fit may need --root."]
        return notes

    def _images(self, option: str) -> ImageSource:
        if self.source is None:
            raise EdtError(f"{option} opens the images, and no column holds their paths. Use --image-column.")
        return self.source

    @cached_property
    def _encoder(self) -> "Encoder":
        from edt_augment.discovery.encoder import Encoder
        from edt_augment.fitting import usable_device

        return Encoder(self.encoder_name, usable_device(self.device))

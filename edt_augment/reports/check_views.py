"""A model's check in words and maps, for the terminal and as a page."""

from dataclasses import dataclass
from typing import Any

from edt_augment._support.errors import listing
from edt_augment.checking.check import ModelCheck
from edt_augment.checking.findings import Finding
from edt_augment.reports.cell_map import CellMap, Tile, cell_map
from edt_augment.reports.pages import render
from edt_augment.reports.pick_views import Picks
from edt_augment.reports.terminal import Terminal
from edt_augment.reports.view import View
from edt_augment.reports.wording import counted


def describe_inputs(check: ModelCheck) -> list[str]:
    """The three things that make a map silently wrong, so that the user can see them."""
    (height, width), normalisation = check.preparation.shape, check.preparation.normalisation
    mean, std = (",".join(f"{x:g}" for x in each) for each in (normalisation.mean, normalisation.std))
    size = height if height == width else f"{height},{width}"
    return [
        f"Images were given as by --size {size} --mean {mean} --std {std}. Correct any that is wrong.",
        f"The model's outputs were read as {listing(check.classes)}.",
    ]


def accuracy_map(finding: Finding) -> CellMap:
    def tile(row: int, column: int) -> Tile:
        images, accuracy = finding.images[row, column], finding.accuracy[row, column]
        if not images:
            return Tile("-", "unreachable", hint="no images")
        if not finding.real_images[row, column]:
            return Tile(f"~{accuracy:.0%}", "fillable", 1 - accuracy, counted(images, "generated image"))
        mark = "*" if finding.training is not None and not finding.training[row, column] else ""
        return Tile(f"{mark}{accuracy:.0%}", "seen", 1 - accuracy, counted(images, "real image"))

    return cell_map(finding.label, finding.domain, tile)


def marks(finding: Finding) -> str:
    """What the signs in a map mean."""
    is_real = finding.real_images > 0
    meanings = {
        "* real images of a cell that training lacked": finding.training is not None
        and (is_real & (finding.training == 0)).any(),
        "~ generated images": len(finding.generated.right),
        "- no images": not finding.images.all(),
    }
    return "; ".join(["Accuracy on real images", *(text for text, used in meanings.items() if used)]) + "."


def advice(check: ModelCheck) -> str:
    if check.leans:
        return (
            "Train it again on a filled grid: edt-audit on the training images gives the edt-fit command, "
            "and edt-compare measures the gain. A few labelled images of the missing cells help most."
        )
    if check.leans is None and all(finding.works for finding in check.findings.values()):
        return (
            "Only real images of the other cells can clear it. Add unlabelled ones, with an empty label, and "
            "--budget lists those to label."
        )
    return ""


@dataclass
class CheckView(View):
    """`name` is the data's."""

    name: str
    model: str
    check: ModelCheck
    notes: list[str]
    picks: Picks | None

    def as_json(self) -> dict[str, Any]:
        return self.check.as_json() | {"to_label": self.picks and self.picks.entries, "notes": self.notes}

    def html(self) -> str:
        return render(
            "check.html",
            **vars(self) | {"notes": [*self.notes, *describe_inputs(self.check)]},
            maps=[(finding, accuracy_map(finding)) for finding in self.check.findings.values()],
            marks=marks,
            advice=advice(self.check),
        )

    def show(self, terminal: Terminal) -> None:
        terminal.notes([*self.notes, *describe_inputs(self.check)])
        for finding in self.check.findings.values():
            terminal.map(accuracy_map(finding))
            terminal.say(marks(finding), "dim")
            terminal.say(f"\n{finding.verdict}", "bold")
            for line in finding.evidence:
                terminal.say(f"  {line}")
        if words := advice(self.check):
            terminal.say(f"\n{words}")
        if self.picks:
            self.picks.print(terminal)

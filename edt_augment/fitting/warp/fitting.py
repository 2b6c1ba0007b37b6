"""From evidence to warps: of the object if the background is plain, otherwise of the whole scene."""

from collections.abc import Iterator

import torch
from torch import Tensor

from edt_augment.families.warp import WarpFamily
from edt_augment.fitting.evidence import Evidence
from edt_augment.fitting.fitter import Fitter
from edt_augment.fitting.warp import motions
from edt_augment.fitting.warp.alignment import FLOOR, FULL_SIDE, Aligner, Pictures
from edt_augment.fitting.warp.links import Links, choose_links
from edt_augment.fitting.warp.pivots import find_pivot
from edt_augment.fitting.warp.portraits import BagImages, Portraits
from edt_augment.fitting.warp.poses import PoseGraph
from edt_augment.kernels.affine import Affine, Border, warp_maps
from edt_augment.kernels.subject import corners, locate

SAMPLE = 256
# A warp must leave less than this share of the mismatch. Centred objects align better, so theirs is lower.
LEFT_OF_SCENES, LEFT_OF_OBJECTS = 0.5, 0.25


class WarpFitter(Fitter[WarpFamily]):
    def forms(self, evidence: Evidence) -> Iterator[WarpFamily]:
        if not len(evidence.matches):
            return
        links = choose_links(evidence)
        sample = torch.randperm(len(evidence))[:SAMPLE]
        covered = locate(evidence.images[sample]).edge_cover()
        plain = bool(covered.quantile(0.8) < 0.1)
        if plain and (found := _warp_of_objects(evidence, links, evidence.images[sample].float())):
            yield found
        # Where the frame cuts objects, their centroids mislead.
        cut = covered.quantile(0.9) > 0
        if cut and (found := _warp_of_scenes(evidence, links, _border(evidence.points[sample], plain))):
            yield found

    def refit(self, family: WarpFamily, evidence: Evidence) -> WarpFamily:
        return next((new for new in self.forms(evidence) if new.form == family.form), family)


def _warp_of_objects(evidence: Evidence, links: Links, sample: Tensor) -> WarpFamily | None:
    portraits, landmarks = BagImages(evidence, links.bags).objects()
    graph = _graph(evidence, links, portraits, centred=True)
    if (poses := graph.chained()) is None:
        return None
    poses = graph.adjusted(poses, motions.without_shift(motions.AFFINE), steps=3)
    motion, poses = graph.simplified(poses, _tolerance(evidence))
    poses = graph.adjusted(poses, motion, steps=3, pictures=Pictures(portraits.pictures, FULL_SIDE))
    pivot = find_pivot(landmarks, links.pairs, links.values, poses[:, :2, :2], evidence.exact)

    # In the windows, doing nothing is a shift by as much as the object travels.
    unmoved = motions.along(("shift",), pivot.travel / landmarks.reach[links.pairs[:, 0], None])
    if _share_left(graph, poses, unmoved) > LEFT_OF_OBJECTS:
        return None
    shifts = torch.zeros(len(poses), 2)
    if pivot.shifts is not None:
        motion, shifts = (*motion, "shift"), pivot.shifts / torch.tensor(sample.shape[:1:-1])
    maps = warp_maps(poses[:, :2, :2], shifts, pivot.lean)
    # Finding the object costs more than the warp, so a turn that leaves it in the frame goes without.
    free = pivot.lean is None and motion in ((), ("rotation",)) and not _pushes_out(maps, sample)
    border: Border = "replicate" if free else "background"
    return WarpFamily(
        evidence.factor, evidence.channels, motion=motion, about_object=pivot.lean is not None, border=border
    ).set_maps(maps)


def _warp_of_scenes(evidence: Evidence, links: Links, border: Border) -> WarpFamily | None:
    portraits = BagImages(evidence, links.bags).scenes()
    graph = _graph(evidence, links, portraits, centred=False)
    if (poses := graph.chained()) is None:
        return None
    poses = graph.adjusted(poses, motions.AFFINE, steps=3)
    if _share_left(graph, poses, torch.eye(3).expand(len(links.pairs), 3, 3)) > LEFT_OF_SCENES:
        return None
    motion, poses = graph.simplified(poses, _tolerance(evidence))
    poses = graph.adjusted(poses, motion, steps=3, pictures=Pictures(portraits.pictures, FULL_SIDE))
    shifts = poses[:, :2, 2] / (2 * graph.aligner.fine.extent)
    family = WarpFamily(evidence.factor, evidence.channels, motion=motion, border=border)
    return family.set_maps(warp_maps(poses[:, :2, :2], shifts))


def _graph(evidence: Evidence, links: Links, portraits: Portraits, centred: bool) -> PoseGraph:
    # Neighbouring ordered values mostly differ by a small move, while categories may differ by any.
    caution = 0.2 if evidence.factor.kind == "categorical" else 0.6
    aligner = Aligner(portraits.pictures, portraits.noise, centred, caution)
    return PoseGraph(links, aligner, len(evidence.factor))


def _tolerance(evidence: Evidence) -> float:
    """How much worse a simpler motion may fit. More for cells, whose noisy means are easily overfitted."""
    return 1.1 if evidence.exact else 1.4


def _share_left(graph: PoseGraph, poses: Tensor, unmoved: Tensor) -> float:
    """How much of the mismatch the poses leave, in the pairs that differ and that they move."""
    before, after = graph.aligner.fine.mismatch(graph.links.pairs, unmoved), graph.mismatch(poses)
    noise = graph.aligner.noise
    before, after = before - noise, after - noise
    telling = (before > 2 * FLOOR + noise) & ((graph.pulls(poses) - unmoved).abs().amax((1, 2)) > 0.02)
    return (after / before)[telling].quantile(0.4).item() if telling.any() else 1.0


def _pushes_out(maps: Tensor, images: Tensor) -> bool:
    """Whether random turns would cut more than a sliver off more than the odd object."""
    source, target = maps[torch.randint(len(maps), (2, len(images)))]
    masks = (locate(images).weights[:, None] > 0).float()
    turned = Affine(target @ source.inverse(), border=(0.0,))(masks)
    return bool((turned.sum((1, 2, 3)) < 0.95 * masks.sum((1, 2, 3))).float().mean() > 0.02)


def _border(images: Tensor, plain: bool) -> Border:
    """How to fill what enters the frame: with the colour that pads these images, if any, or by reflection."""
    if plain:
        return "replicate"
    levels = (corners(images).mT.flatten(0, 1).float() * 255).round()
    colours, counts = levels.unique(dim=0, return_counts=True)
    return tuple((colours[counts.argmax()] / 255).tolist()) if counts.max() > len(levels) / 4 else "reflect"

"""One affine pose for each value, such that the action from u to v is `pose[v] @ pose[u].inverse()`."""

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order, connected_components
from torch import Tensor

from edt_augment.fitting.warp import motions
from edt_augment.fitting.warp.alignment import FLOOR, Aligner, Pictures, damped_step
from edt_augment.fitting.warp.links import Links, spanning_forest
from edt_augment.fitting.warp.motions import Motion

# An edge whose mismatch is this many times the median has a wrong pair or a wrong map.
SUSPECT = 3
# A long chain of chance alignments drifts until its poses have no inverse.
MOST_DISTORTION = 1000


class PoseGraph:
    """Aligns neighbouring values, chains them, and then adjusts all poses together."""

    def __init__(self, links: Links, aligner: Aligner, size: int) -> None:
        self.links, self.aligner, self.size = links, aligner, size
        self.source, self.target = links.values[links.pairs].T
        self.roots = torch.arange(size)

    def pulls(self, poses: Tensor) -> Tensor:
        return poses[self.source] @ poses.inverse()[self.target]

    def mismatch(self, poses: Tensor) -> Tensor:
        return self.aligner.fine.mismatch(self.links.pairs, self.pulls(poses))

    def chained(self) -> Tensor | None:
        """(V, 3, 3) first poses, each tree's root at the identity; None if they add up to nonsense."""
        edges, pulls = self._aligned_forest()
        # For each edge, the step from the pose at its one end to that at the other, either way.
        ends = [*map(tuple, edges.tolist()), *map(tuple, edges.flip(1).tolist())]
        steps = dict(zip(ends, [*pulls.inverse(), *pulls], strict=True))
        forest = coo_array((np.ones(len(edges)), edges.T.int().numpy()), (self.size, self.size)).tocsr()
        trees, poses = connected_components(forest, directed=False)[1], torch.eye(3).repeat(self.size, 1, 1)
        self.roots = torch.from_numpy(np.unique(trees, return_index=True)[1][trees])
        for root in self.roots.unique().tolist():
            reached, parents = breadth_first_order(forest, root, directed=False)
            for value in reached[1:]:
                poses[value] = steps[parents[value], value] @ poses[parents[value]]
        return poses if poses.isfinite().all() and torch.linalg.cond(poses).max() < MOST_DISTORTION else None

    def _aligned_forest(self) -> tuple[Tensor, Tensor]:
        links = self.links
        edges, spare = links.edges[~links.spare], links.edges[links.spare]
        pulls, mismatch = self.aligner(links.stacks[~links.spare])
        suspect = mismatch > SUSPECT * mismatch.median()
        detours = torch.isin(spare, edges[suspect]).any(1)
        if not detours.any():
            return edges, pulls
        more_pulls, more_mismatch = self.aligner(links.stacks[links.spare][detours])
        edges, pulls = torch.cat([edges, spare[detours]]), torch.cat([pulls, more_pulls])
        kept = spanning_forest(edges, torch.cat([mismatch, 1.5 * more_mismatch + FLOOR]), self.size)
        return edges[kept], pulls[kept]

    def adjusted(self, poses: Tensor, motion: Motion, steps: int, pictures: Pictures | None = None) -> Tensor:
        """Gauss-Newton on every pose at once, within a motion."""
        generators = motions.generators(motion)
        count = len(generators)
        ends = ((self.source, 1), (self.target, -1))
        for _ in range(steps if motion else 0):
            curvature, slope = (pictures or self.aligner.fine).linearised(self.links.pairs, self.pulls(poses))
            basis = (poses[:, None] @ generators @ poses.inverse()[:, None])[self.target, :, :2].flatten(2)
            curvature, slope = basis @ curvature @ basis.mT, (basis @ slope[..., None])[..., 0]
            all_curvature = torch.zeros(self.size, self.size, count, count)
            all_slope = torch.zeros(self.size, count)
            for values, sign in ends:
                all_slope.index_add_(0, values, sign * slope)
                for others, other_sign in ends:
                    all_curvature.index_put_((values, others), sign * other_sign * curvature, accumulate=True)
            step = damped_step(
                all_curvature.transpose(1, 2).flatten(2).flatten(0, 1), all_slope.flatten(), 1e-3
            )
            poses = poses @ motions.along(motion, step.view(self.size, count))
            poses = poses @ poses.inverse()[self.roots]
        return poses

    def simplified(self, poses: Tensor, tolerance: float) -> tuple[Motion, Tensor]:
        """The simplest motion whose mismatch is within `tolerance` times that of these free poses."""
        limit = tolerance * self.aligner.typical(self.mismatch(poses))
        *simpler, free = dict.fromkeys(map(self.aligner.allowed, motions.MOTIONS))
        for motion in simpler:
            trial = self.adjusted(motions.projected(poses, motion), motion, steps=2)
            if self.aligner.typical(self.mismatch(trial)) <= limit:
                return motion, trial
        return free, poses

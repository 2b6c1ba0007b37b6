"""Teaching a scene to draw the images of a grid, and then to recognise them."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import count

import torch
import torch.nn.functional as F
from torch import Tensor

from edt_augment._support.progress import Progress
from edt_augment.families.drawing.scene import Scene
from edt_augment.fitting.descent import descend

DRAWING_RATE, RECOGNISING_RATE = 0.01, 0.004
# A step of drawing takes this many images, and from each as many pixels as its longer side has.
DRAWING_BATCH = 64
# The cost of each factor that has a say in a layer's colour. Without it, the few colours that an outline
# was seen in would be put down to the factors of that outline.
TINT_COST = 1e-4
# In a new scene, the cost of layers that are hardly used. Without it, one layer can take the whole image.
IDLE_COST = 0.01
NEAR_ENOUGH = 0.05
# A step of recognising takes so many drawings and real images. Layers are slow to draw and quick to colour,
# so it keeps a stock of them, and renews a few.
DRAWN, REAL, STOCK, RENEWED = 28, 4, 256, 2
NOISE = 0.05


class Lessons:
    """(N, C, h, w) images and their (N, F) cells."""

    def __init__(self, images: Tensor, cells: Tensor, progress: Progress) -> None:
        self.images, self.cells, self.progress = images, cells, progress

    @cached_property
    def _attention(self) -> Tensor:
        """(N, h * w) how often to look at each pixel. Flat regions are soon learned, and edges are not."""
        parts = map(Tensor.float, self.images.split(256))
        edges = torch.cat([(F.max_pool2d(x, 3, 1, 1) + F.max_pool2d(-x, 3, 1, 1)).amax(1) for x in parts])
        return edges.flatten(1).sqrt_().add_(0.05)

    def teach_drawing(self, scene: Scene, steps: int, is_new: bool = False) -> None:
        def loss() -> Tensor:
            rows = torch.randint(len(self.cells), (DRAWING_BATCH,))
            cells, pixels = self.cells[rows], torch.multinomial(self._attention[rows], max(scene.size), True)
            layers = scene.layers(cells, scene.places[pixels])
            drawn = scene.colours(cells) @ layers
            real = self.images.flatten(2)[rows[:, None], :, pixels].mT.float()
            says = [torch.linalg.vector_norm(each, dim=(0, 2)) for each in scene.tints.split(scene.counts)]
            idle = -(layers.mean((0, 2)) + 1e-12).log().mean()
            costs = TINT_COST * torch.cat(says).sum() + is_new * IDLE_COST * idle
            return F.smooth_l1_loss(drawn, real, beta=NEAR_ENOUGH) + costs

        weights = [each for name, each in scene.named_parameters() if not name.startswith("recogniser")]
        self._minimise("Learning to draw", weights, loss, steps, DRAWING_RATE)

    def teach_recognising(self, scene: Scene, steps: int) -> None:
        """Mostly from its own drawings of the whole grid, or it would tell one factor by the others."""
        stocked = _random_cells(scene, STOCK)
        stock = torch.cat([scene.layers(part, scene.places) for part in stocked.split(RENEWED)])

        def loss() -> Tensor:
            slots = torch.randperm(STOCK)[:DRAWN]
            old, cells = slots[:RENEWED], _random_cells(scene, DRAWN)
            stocked[old], stock[old] = cells[:RENEWED], scene.layers(cells[:RENEWED], scene.places)
            cells[:, scene.moving] = stocked[slots][:, scene.moving]
            drawn = (scene.colours(cells) @ stock[slots]).unflatten(2, scene.size).clamp(0, 1)
            rows = torch.randint(len(self.cells), (REAL,))
            images, cells = torch.cat([drawn, self.images[rows]]), torch.cat([cells, self.cells[rows]])
            images += NOISE * torch.rand(len(images), 1, 1, 1) * torch.randn_like(images[0])
            return torch.stack(list(map(F.cross_entropy, scene.logits(images), cells.T))).sum()

        self._minimise(
            "Learning to recognise", [*scene.recogniser.parameters()], loss, steps, RECOGNISING_RATE
        )

    def _minimise(
        self, task: str, weights: Sequence[Tensor], loss: Callable[[], Tensor], steps: int, rate: float
    ) -> None:
        done = count(1)

        def gradients() -> list[Tensor]:
            self.progress(task, next(done), steps)
            # Fused Adam takes a gradient to lie in memory as its weight does.
            return [each.contiguous() for each in torch.autograd.grad(loss(), weights)]

        descend([each.requires_grad_() for each in weights], gradients, steps, rate)
        for each in weights:
            each.requires_grad_(False)


def _random_cells(scene: Scene, number: int) -> Tensor:
    return torch.stack([torch.randint(values, (number,)) for values in scene.counts], 1)

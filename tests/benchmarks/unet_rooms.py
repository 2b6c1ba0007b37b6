"""Does a change of one factor of the 3D Shapes look-alike change that factor, and no other?

python -m tests.benchmarks.unet_rooms FOLDER [--seeds 0 1] [--methods edt cyclegan] [--sheet FILE]
"""

import argparse
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import nn
from torchvision.utils import save_image

from edt_augment._support.formats import to_unit_tensor
from edt_augment.algebra import row_ids
from tests.benchmarks import rooms
from tests.benchmarks.kept import kept_fit
from training_hooks.cyclegan import fit_cyclegan
from training_hooks.examples import Examples
from training_hooks.precision import autocast

NAMES = list(rooms.KINDS)
JUDGE_STEPS, JUDGE_BATCH, TRIALS = 2000, 48, 2000
TIMED_STEPS = 60


def pictures(cells):
    return to_unit_tensor(rooms.render(cells))


def trained_judge(path):
    """A classifier of all six factors, trained on cells from the whole grid with a little blur and noise."""
    torch.manual_seed(0)
    widths, layers = (3, 24, 32, 48, 64), []
    for before, after in pairwise(widths):
        layers += [nn.Conv2d(before, after, 4, 2, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU()]
    judge = nn.Sequential(
        *layers, nn.Flatten(), nn.Linear(1024, 256), nn.ReLU(), nn.Linear(256, sum(rooms.COUNTS))
    )
    if not path.exists():
        rng, optimiser = np.random.default_rng(0), torch.optim.AdamW(judge.parameters(), fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimiser, 4e-3, total_steps=JUDGE_STEPS, pct_start=0.15
        )
        for _ in range(JUDGE_STEPS):
            cells = rooms.random_cells(JUDGE_BATCH, rng)
            images = pictures(cells)
            images = images.lerp(F.avg_pool2d(images, 3, 1, 1, count_include_pad=False), rng.random())
            images += 0.05 * rng.random() * torch.randn_like(images[0])
            with autocast(images.device):
                logits = judge(images).float().split(rooms.COUNTS, 1)
            optimiser.zero_grad()
            sum(map(F.cross_entropy, logits, torch.tensor(cells).T)).backward()
            optimiser.step()
            schedule.step()
        path.parent.mkdir(parents=True, exist_ok=True)
        safetensors.torch.save_model(judge, path)
    safetensors.torch.load_model(judge, path)
    return judge.eval()


def read(judge, images):
    logits = torch.cat([judge(part) for part in images.split(100)])
    return torch.stack([part.argmax(1) for part in logits.split(rooms.COUNTS, 1)], 1)


def trials(seen, axis, count, seed):
    """Source cells and target cells that differ in one factor. The training set holds neither."""
    rng = np.random.default_rng([seed, axis])
    source = rooms.unseen_cells(seen, 2 * count, rng)
    target = source.copy()
    target[:, axis] = (source[:, axis] + rng.integers(1, rooms.COUNTS[axis], len(source))) % rooms.COUNTS[
        axis
    ]
    unseen = ~np.isin(*(np.ravel_multi_index(part.T, rooms.COUNTS) for part in (target, seen)))
    return torch.tensor(source[unseen][:count]), torch.tensor(target[unseen][:count])


@torch.no_grad()
def report(title, judge, act, seen, axis, seed):
    """Without an action, the judge is shown the true images."""
    source, target = trials(seen, axis, TRIALS if axis == 0 else TRIALS // 4, seed)
    made = act(pictures(source), source[:, axis], target[:, axis]) if act else pictures(target)
    wrong = read(judge, made) != target
    others = np.delete(wrong.numpy(), axis, 1)
    each = ", ".join(
        f"{name} {100 * share:.1f}" for name, share in zip(NAMES, wrong.float().mean(0), strict=True)
    )
    print(
        f"seed {seed}, {title}, {NAMES[axis]}: right {100 - 100 * wrong[:, axis].float().mean():.2f} %, "
        f"another factor changed {100 * others.any(1).mean():.2f} % (wrong: {each})",
        flush=True,
    )


def edt_actions(folder, seen, seed, family):
    augmenter = kept_fit(
        folder / f"rooms-{family}-{seed}.edt",
        rooms.render(seen),
        rooms.table(seen),
        factors=rooms.KINDS,
        family=family,
        seed=seed,
    )
    print(f"seed {seed}: {len(seen)} images, {augmenter.summary['cpu_seconds']} CPU s, {augmenter}")
    actions = {NAMES.index(name): augmenter.family(name) for name in augmenter.learned}
    return actions, augmenter.summary["cpu_seconds"]


def cyclegan_actions(seen, seed, matched, seconds):
    """`matched` compares two floor hues only in scenes that show both, as EDT does."""
    torch.manual_seed(seed)
    examples = Examples(torch.tensor(rooms.render(seen)).permute(0, 3, 1, 2), torch.tensor(seen))
    groups = torch.tensor(row_ids(seen[:, 1:])) if matched else None

    def timed(steps):
        start = time.process_time()
        return fit_cyclegan(examples, examples.cells[:, 0], groups, steps=steps), time.process_time() - start

    # Its schedule needs the number of steps in advance. The first few warm it up.
    timed(5)
    steps = round(TIMED_STEPS * seconds / timed(TIMED_STEPS)[1])
    generator, taken = timed(steps)
    print(f"seed {seed}: CycleGAN took {steps} steps in {taken:.0f} CPU s")
    return {0: lambda images, _, new: torch.cat(list(map(generator, images.split(50), new.split(50))))}


@torch.no_grad()
def draw_sheet(path, methods, seen, seed):
    """Unseen scenes; then for each factor the true change, and below it each method's."""
    source = trials(seen, 0, 12, seed)[0]
    rows = [pictures(source)]
    for axis in sorted({axis for actions in methods for axis in actions}):
        target = source.clone()
        target[:, axis] = (source[:, axis] + rooms.COUNTS[axis] // 2) % rooms.COUNTS[axis]
        rows.append(pictures(target))
        rows += [m[axis](rows[0], source[:, axis], target[:, axis]) for m in methods if axis in m]
    save_image(torch.cat(rows), path, nrow=len(source), pad_value=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    choices = ["edt", "cyclegan", "cyclegan-matched"]
    parser.add_argument("--methods", nargs="+", choices=choices, default=choices)
    parser.add_argument("--family", default="auto")
    parser.add_argument("--sheet", type=Path, help="a picture of the first seed's results")
    parser.add_argument("--seconds", type=int, default=300, help="for CycleGAN, unless edt's fit came first")
    options = parser.parse_args()
    judge = trained_judge(options.folder / "judge.safetensors")
    for seed in options.seeds:
        seen, methods, seconds = rooms.paths(10, seed), [], options.seconds
        report("true images", judge, None, seen, 0, seed)
        for name in options.methods:
            if name == "edt":
                actions, seconds = edt_actions(options.folder, seen, seed, options.family)
            else:
                actions = cyclegan_actions(seen, seed, name != "cyclegan", seconds)
            methods.append(actions)
            for axis, act in actions.items():
                report(name, judge, act, seen, axis, seed)
        if options.sheet and seed == options.seeds[0]:
            draw_sheet(options.sheet, methods, seen, seed)


if __name__ == "__main__":
    main()

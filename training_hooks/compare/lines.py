"""The lines that give a user's own training loop the method that won a comparison."""

import inspect

from training_hooks.compare.results import Comparison
from training_hooks.methods import METHODS


def winner_lines(comparison: Comparison) -> list[str]:
    """Python, with comments that name the winner. A rival that needs a loop of its own is only named."""
    ranked = sorted(comparison.methods, key=lambda name: -comparison.methods[name]["accuracy"])
    lines = [f"# {ranked[0]} scored highest."]
    for name in ranked:
        if code := _code(comparison, name):
            lines.append("# In your own loop:" if name == ranked[0] else f"# Of the others, {name} is best:")
            return lines + code
        if name == ranked[0]:
            kind = METHODS[comparison.entries[name].method]
            lines.append(f"# It needs a training step of its own: see {kind.__module__}.{kind.__name__}.")
    return lines


def _code(comparison: Comparison, name: str) -> list[str]:
    entry = comparison.entries[name]
    parameters = inspect.signature(METHODS[entry.method]).parameters
    settings = {key: parameter.default for key, parameter in parameters.items()} | dict(entry.settings)
    if entry.method == "edt":
        return _edt(comparison, name, settings)
    if entry.method == "erm":
        return ["# train as you do now."]
    if entry.method == "colorjitter":
        transform = f"ColorJitter({', '.join([format(settings['strength'], 'g')] * 3)}, {settings['hue']:g})"
    elif entry.method == "trivialaugment":
        transform = "TrivialAugmentWide(interpolation=v2.InterpolationMode.BILINEAR)"
    else:
        return []
    return ["from torchvision.transforms import v2", f"transform = v2.{transform}  # on each training image"]


def _edt(comparison: Comparison, name: str, settings: dict[str, float]) -> list[str]:
    run, table = next(iter(comparison.runs[name].values())), comparison.training
    label = table.labels[0]
    options = [
        f"{key}={settings[key]:g}" for key, usual in (("p", 1), ("consistency", 0)) if settings[key] != usual
    ]
    if label in table.learned:
        options += ["factors=augmenter.learned", "classes=classes"]
    fit = f"edt.fit(images, table, label={label!r}, factors={list(table.learned)!r})"
    swap = ["model = edt.CompositionalHead.swap(model, augmenter)  # before the optimiser is made"]
    return [
        "import edt_augment as edt",
        "from torch.nn.functional import cross_entropy",
        "from training_hooks import FillingHook",
        f"augmenter = {fit if run.file is None else f'edt.load({str(run.file)!r})'}",
        *swap * bool(settings["head"] and set(table.learned) - {label}),
        f"hook = FillingHook({', '.join(['augmenter', *options])})  # add mean= and std= if you normalise",
        "for batch in loader:  # each image, its class index, and a dict of its domains",
        "    images, labels, values = hook.fill(batch)",
        "    logits = model(images)",
        "    loss = cross_entropy(logits, labels) + hook.loss(model, logits)",
        "    optimiser.zero_grad()",
        "    loss.backward()",
        "    optimiser.step()",
    ]

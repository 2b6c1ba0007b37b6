"""The lines that give a user's own training loop the method that won a comparison."""

import inspect

from training_hooks.compare.results import Comparison
from training_hooks.methods import METHODS
from training_hooks.tasks import LABEL_SMOOTHING

# For each kind of label: its loss in torch, how that was used, what batches balance, and a sample's target.
_WORDING = {
    "classes": ("cross_entropy", f"label smoothing of {LABEL_SMOOTHING:g}", "class", "its class index"),
    "numbers": ("smooth_l1_loss", "standardised targets", "range of the target", "its target, shaped (1,)"),
    "tags": ("binary_cross_entropy_with_logits", "a logit for each tag", "tag", "a 0.0 or 1.0 for each tag"),
}


def winner_lines(comparison: Comparison) -> list[str]:
    """Python, with comments that name the winner. A rival that needs a loop of its own is only named."""
    task = comparison.task
    ranked = sorted(comparison.methods, key=lambda name: -task.sign * comparison.methods[name][task.metric])
    lines = [f"# {ranked[0]} {'scored highest' if task.sign > 0 else 'had the lowest error'}."]
    for name in ranked:
        if code := _code(comparison, name):
            lines.append("# In your own loop:" if name == ranked[0] else f"# Of the others, {name} is best:")
            return lines + _recipe(comparison, name) + code
        if name == ranked[0]:
            kind = METHODS[comparison.entries[name].method]
            lines.append(f"# It needs a training step of its own: see {kind.__module__}.{kind.__name__}.")
    return lines


def _recipe(comparison: Comparison, name: str) -> list[str]:
    recipe, (_, usage, balanced, _) = comparison.recipe, _WORDING[comparison.task.predicts]
    rate = comparison.entries[name].settings.get("learning_rate", recipe.peak_rate)
    extras = [f"crops of {recipe.crop:g} to 1 of the area"] * (recipe.crop < 1) + ["flips"] * recipe.flip
    return [
        f"# It trained {'only the classifier of ' * recipe.freeze}{recipe.model} for {recipe.steps} steps of "
        f"{recipe.batch_size}, each {balanced} equally often,",
        f"# with AdamW at up to {rate:g}, {', '.join([usage, *extras])}.",
    ]


def _code(comparison: Comparison, name: str) -> list[str]:
    entry = comparison.entries[name]
    parameters = inspect.signature(METHODS[entry.method]).parameters
    settings = {key: parameter.default for key, parameter in parameters.items()} | dict(entry.settings)
    if entry.method == "edt":
        return _edt(comparison, name, settings)
    if entry.method == "erm":
        return ["# Nothing needs adding."]
    if entry.method == "colorjitter":
        transform = f"ColorJitter({', '.join([format(settings['strength'], 'g')] * 3)}, {settings['hue']:g})"
    elif entry.method == "trivialaugment":
        transform = "TrivialAugmentWide(interpolation=v2.InterpolationMode.BILINEAR)"
    else:
        return []
    return ["from torchvision.transforms import v2", f"transform = v2.{transform}  # on each training image"]


def _edt(comparison: Comparison, name: str, settings: dict[str, float]) -> list[str]:
    run, label = next(iter(comparison.runs[name].values())), comparison.training.labels[0]
    # A given augmenter names the factors itself.
    factors = list(comparison.training.learned or run.augmenter)
    if comparison.recipe.freeze:
        # Half of the cached features were those of the unchanged images.
        settings = settings | {"p": settings["p"] / 2}
    options = [
        f"{key}={settings[key]:g}" for key, usual in (("p", 1), ("consistency", 0)) if settings[key] != usual
    ]
    if label in factors:
        options += ["factors=augmenter.learned", "classes=classes"]
    table, task = comparison.training, comparison.task
    loss, _, _, target = _WORDING[task.predicts]
    given: object = f"{label}:continuous" if label in table.numbers else label
    if label in table.tags:
        columns = list(table.tags[label].columns)
        given = columns if len(columns) > 1 else f"{label}:tags"
    fit = f"edt.fit(images, table, label={given!r}, factors={factors!r})"
    swap = ["model = edt.CompositionalHead.swap(model, augmenter)  # before the optimiser is made"]
    return [
        "import edt_augment as edt",
        f"from torch.nn.functional import {loss}",
        "from training_hooks import FillingHook",
        f"augmenter = {fit if run.file is None else f'edt.load({str(run.file)!r})'}",
        *swap * bool(task.predicts == "classes" and settings["head"] and set(factors) - {label}),
        f"hook = FillingHook({', '.join(['augmenter', *options])})  # add mean= and std= if you normalise",
        f"for batch in loader:  # each image, {target}, and a dict of its domains",
        "    images, labels, values = hook.fill(batch)",
        "    logits = model(images)",
        f"    loss = {loss}(logits, labels) + hook.loss(model, logits)",
        "    optimiser.zero_grad()",
        "    loss.backward()",
        "    optimiser.step()",
    ]

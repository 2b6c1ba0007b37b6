"""edt-compare: does filling the missing cells beat what you would otherwise use?"""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from edt_augment.commands import options, shell
from edt_augment.commands.outputs import claim

METHODS_HELP = (
    "Comma-separated, from: erm, irm, coral, dann, fish, mixup, mixstyle, groupdro, crm, colorjitter, "
    "trivialaugment, cyclegan, selftraining, edt; or all. "
    "Settings follow a colon, as in colorjitter:hue=0.5."
)


def compare(
    data: options.DataArgument,
    label: options.LabelOption = None,
    test: Annotated[
        Path | None,
        Option(metavar="DATA", help="Test images, laid out like DATA; by default, cells are held out."),
    ] = None,
    methods: Annotated[str, Option(metavar="NAMES", help=METHODS_HELP)] = "erm,edt",
    model: Annotated[str, Option(metavar="NAME", help="small, or any timm model.")] = "small",
    pretrained: Annotated[bool, Option("--pretrained", help="Start from the timm model's weights.")] = False,
    freeze: Annotated[
        bool, Option("--freeze", help="Train only the head, on the pretrained model's features.")
    ] = False,
    crop: Annotated[
        float,
        Option(metavar="SHARE", help="Crop training images at random, to at least this share of the area."),
    ] = 1.0,
    flip: Annotated[bool, Option("--flip", help="Mirror half of the training images.")] = False,
    steps: Annotated[int, Option(metavar="N", help="Training steps in each run.")] = 2500,
    batch_size: Annotated[int, Option(metavar="N", help="Images in each step.")] = 64,
    learning_rate: Annotated[
        float | None, Option(metavar="RATE", help="The peak; by default 0.01 for small, 0.001 for timm.")
    ] = None,
    size: Annotated[
        int | None,
        Option(
            metavar="PX",
            min=8,
            max=2048,
            help="The longer side; by default up to 64 for small, 224 for timm.",
        ),
    ] = None,
    seeds: Annotated[int, Option(metavar="N", min=1, max=1000, help="Runs of each method.")] = 1,
    seed: Annotated[
        int, Option(metavar="N", min=0, max=2**32, help="The first seed; it also picks the held-out cells.")
    ] = 0,
    trials: Annotated[
        int, Option(metavar="N", min=1, max=1000, help="Settings that each method tries on validation data.")
    ] = 1,
    factor: options.FactorOption = None,
    pair_by: options.PairByOption = None,
    split: options.SplitOption = None,
    family: Annotated[
        str,
        Option(metavar="NAME", help="EDT's family: auto, colour, look, detail, gain, warp, drawing or unet."),
    ] = "auto",
    augmenter: Annotated[
        Path | None,
        Option(metavar="FILE.edt", help="One fitted on DATA, for EDT to use; by default it fits its own."),
    ] = None,
    ignore: options.IgnoreOption = None,
    image_column: options.ImageColumnOption = None,
    root: options.RootOption = None,
    layout: options.LayoutOption = None,
    side_table: options.TableOption = None,
    discover: options.DiscoverOption = False,
    encoder: options.EncoderOption = None,
    device: Annotated[str, Option(metavar="NAME", help="Where to train, such as cuda.")] = "cpu",
    runs: Annotated[Path, Option(metavar="FOLDER", help="Keeps finished runs, to resume from.")] = Path(
        "edt-runs"
    ),
    out: Annotated[
        Path | None,
        Option("--out", "--html", metavar="PAGE.html", help="The page; by default, in the runs folder."),
    ] = None,
    json: options.JsonOption = False,
    force: options.ForceOption = False,
) -> None:
    """Train one model per method, and report its score on the combinations that training lacked."""
    from edt_augment.data import read_data
    from edt_augment.toolkit import class_layout, launched_as_main
    from training_hooks.compare.comparison import compare_methods
    from training_hooks.compare.fingerprint import fingerprint
    from training_hooks.compare.lines import winner_lines
    from training_hooks.compare.views import print_comparison, write_comparison_page
    from training_hooks.training import Recipe

    if out is not None:
        shell.require_page(out)
    recipe = Recipe(model, pretrained, steps, batch_size, learning_rate, device, crop, flip, freeze)
    if discover and not (layout or side_table) and (layout := class_layout(data, label)):
        label = label or ["label"]
    read = partial(read_data, image_column=image_column, root=root, layout=layout, table=side_table)
    training, testing = read(data, ignore=ignore), None if test is None else read(test)
    inputs = [data, test, side_table, augmenter, training[0], testing and testing[0]]
    with claim(out, inputs=inputs, force=force), shell.progress_bars() as progress:
        comparison = compare_methods(
            *training,
            label=label or (),
            test=testing,
            methods=methods,
            recipe=recipe,
            size=size,
            seeds=seeds,
            seed=seed,
            trials=trials,
            factors=factor,
            pair_by=pair_by,
            split=split,
            family=family,
            augmenter=augmenter,
            discover=discover,
            encoder=encoder,
            runs=runs,
            progress=progress,
        )
        if not launched_as_main():
            return
        result = comparison.as_json()
        page = out or runs / f"comparison-{fingerprint(result)}.html"
        write_comparison_page(page, comparison, data.resolve().name)
    lines = winner_lines(comparison)
    if json:
        shell.print_json(result | {"page": str(page), "lines": lines})
    else:
        print_comparison(comparison, shell.console())
        shell.print_lines([f"Wrote {page}", "", *lines])


main = shell.as_main(compare)

if __name__ == "__main__":
    main()

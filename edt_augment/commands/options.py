"""The arguments and options that several commands take. A parameter's name is its flag."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

DATA_HELP = (
    "A manifest (CSV, TSV, Parquet, xlsx, JSON Lines), a COCO file, "
    "or a folder of images, YOLO labels or masks."
)

DataArgument = Annotated[Path, Argument(help=DATA_HELP, show_default=False)]
AugmenterArgument = Annotated[Path, Argument(help="An .edt file from edt-fit.", show_default=False)]
LabelOption = Annotated[
    list[str] | None,
    Option(
        metavar="COLUMN[:KIND]",
        help="A column that your model predicts. KIND is categorical, continuous or tags, where that is not "
        "evident. Repeatable.",
    ),
]
FactorOption = Annotated[
    list[str] | None,
    Option(
        metavar="COLUMN[:KIND]",
        help="A column to learn; by default, every domain. KIND is categorical, ordered, cyclic, continuous, "
        "a period as in 'cyclic:24', or an order such as 'small<medium<large' or "
        "'cyclic:north<east<south<west'. Repeatable.",
    ),
]
PairByOption = Annotated[
    str | None, Option(metavar="COLUMN", help="The column whose value exact pairs share.")
]
SplitOption = Annotated[
    list[str] | None,
    Option(
        metavar="COLUMN=VALUE",
        help="The rows for training, as in split=0 or fold=1,2,3. Needed where the table leaves it unclear.",
    ),
]
IgnoreOption = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="A column that is not a factor. Repeatable.")
]
ImageColumnOption = Annotated[
    str | None, Option(metavar="COLUMN", help="The column of image paths; by default, the one found.")
]
RootOption = Annotated[
    Path | None, Option(metavar="FOLDER", help="Where image paths start; by default, the manifest's folder.")
]
TableOption = Annotated[
    Path | None,
    Option("--table", metavar="FILE", help="More columns, such as a domain, joined on name or id."),
]
LayoutOption = Annotated[
    str | None, Option(metavar="A/B", help="What a folder's levels stand for, as in light/person.")
]
EncoderOption = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="A pretrained timm model, or its folder, to describe images; by default, built-in statistics.",
    ),
]
DiscoverOption = Annotated[
    bool, Option("--discover", help="Find looks that are tied to the class, and use them as the domain.")
]
WorkersOption = Annotated[int | None, Option(min=0, help="Processes; by default, one per core.")]
JsonOption = Annotated[bool, Option("--json", help="Print the result as JSON.")]
ForceOption = Annotated[bool, Option("--force", help="Overwrite existing output.")]

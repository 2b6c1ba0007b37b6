import json
import unicodedata

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from PIL import Image

from edt_augment import EdtError
from edt_augment.data import build_table, read_data

ROWS = [("img/a 0.png", "007", "crème"), ("img/é1.png", "NA", "dark, blue"), ("img/a2.png", "None", "crème")]
CSV = 'image,code,colour\nimg/a 0.png,007,crème\nimg/é1.png,NA,"dark, blue"\nimg/a2.png,None,crème\n'
FRAME = pl.DataFrame(ROWS, schema=["image", "code", "colour"], orient="row")


def write_images(folder, names):
    for shade, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), shade).save(folder / name, "PNG")


@pytest.fixture
def folder(tmp_path):
    write_images(tmp_path, [row[0] for row in ROWS])
    return tmp_path


def assert_read_right(path, **options):
    source, columns = read_data(path, **options)
    assert [int(image[0, 0, 0]) for image in source] == [0, 1, 2]
    table = build_table(columns, label="code", factors="colour")
    cells = [tuple(f.values[code] for f, code in zip(table.factors, row, strict=True)) for row in table.codes]
    assert cells == [row[1:] for row in ROWS]


def separated(mark):
    return CSV.replace(",", mark).replace(f'"dark{mark} blue"', "dark, blue")


VARIANTS = {
    "plain": CSV.encode(),
    "byte-order mark": CSV.encode("utf-8-sig"),
    "Windows ANSI": CSV.encode("cp1252"),
    "Excel's Unicode text": separated("\t").encode("utf-16"),
    "semicolons": ("sep=;\n" + separated(";")).encode(),
    "Windows line ends and paths": CSV.replace("\n", "\r\n").replace("/", "\\").encode(),
    "old Mac line ends": CSV.replace("\n", "\r").encode(),
    "macOS accents": unicodedata.normalize("NFD", CSV).encode(),
    "paths in another case": CSV.replace("img/a2.png", "IMG/A2.PNG").encode(),
    "another machine's paths": CSV.replace("img/", "C:\\Users\\me\\data\\img\\").encode(),
    "spaces after commas": CSV.replace(",", ", ").replace(",  ", ", ").encode(),
    "title and blank rows": (
        "Survey\nExported,2024\n\n" + CSV.replace("\nimg/a2", "\n,,\n \nimg/a2")
    ).encode(),
    "pandas index": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CSV.splitlines())).encode(),
    "trailing commas": CSV.replace("\n", ",\n").encode(),
    "header in capitals": CSV.replace("image,code,colour", "Image ,CODE, Colour").encode(),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_text_manifests_as_people_save_them(variant, folder):
    (folder / "train.csv").write_bytes(VARIANTS[variant])
    assert_read_right(folder / "train.csv")


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.tsv", lambda path: FRAME.write_csv(path, separator="\t")),
        ("a[1].parquet", FRAME.write_parquet),
        ("a.XLSX", FRAME.write_excel),
        ("a.jsonl", FRAME.write_ndjson),
        ("a.json", FRAME.write_json),
        ("a.feather", FRAME.write_ipc),
        ("a.arrow", FRAME.write_ipc),
        ("a.arrow", FRAME.write_ipc_stream),
    ],
)
def test_every_kind_of_manifest(name, write, folder):
    write(folder / name)
    assert_read_right(folder / name)


@pytest.mark.parametrize("write", [FRAME.write_ipc, FRAME.write_ipc_stream])
def test_an_arrow_file_that_is_cut_short_is_named(write, folder):
    write(path := folder / "a.arrow")
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(EdtError, match=r"a\.arrow cannot be read as a table"):
        read_data(path)


def test_numbers_read_alike_from_every_kind_of_manifest(folder):
    frame = FRAME.with_columns(size=pl.Series([2, 0.5, 10], strict=False))
    frame.write_parquet(folder / "a.parquet")
    frame.write_excel(folder / "a.xlsx")
    (folder / "a.jsonl").write_text("\n".join(map(json.dumps, frame.to_dicts())))
    for name in ("a.parquet", "a.xlsx", "a.jsonl"):
        assert list(read_data(folder / name)[1]["size"]) == ["2", "0.5", "10"]


def test_a_quotation_mark_inside_a_cell_is_text(folder):
    (folder / "a.csv").write_text('image,screen\nimg/a 0.png,5" wide\nimg/a2.png,7"\nimg/a2.png,9"\n')
    assert list(read_data(folder / "a.csv")[1]["screen"]) == ['5" wide', '7"', '9"']


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("values", ["αβγ", "äöü", "猫犬鳥", "°µ€"])
def test_letters_are_read_as_typed(values, encoding, folder):
    lines = ["image,kind", *(f"img/a2.png,{value}" for value in values * 20)]
    (folder / "a.csv").write_text("\n".join(lines), encoding)
    assert list(read_data(folder / "a.csv")[1]["kind"]) == list(values * 20)


@pytest.mark.parametrize(
    "mask", ["17 3 " * 80_000 + "1", '"' + "1;2," * 80_000 + '"'], ids=["bare", "quoted"]
)
def test_a_cell_may_be_as_long_as_a_mask(mask, folder):
    (folder / "a.csv").write_text("image,mask,kind\n" + f'img/a2.png,{mask},"a"\n' * 2)
    columns = read_data(folder / "a.csv")[1]
    assert list(columns["kind"]) == ["a", "a"] and columns["mask"][1] == mask.strip('"')


@pytest.mark.parametrize("top", ["2\nBald Male \n", "file Bald Male\n"])
def test_a_list_that_is_separated_by_spaces(top, folder):
    (folder / "list.txt").write_text(top + "img/a2.png -1  1\nimg/é1.png  1 -1\n", "utf-8")
    source, columns = read_data(folder / "list.txt")
    assert {name: list(cells) for name, cells in columns.items()} == {
        "Bald": ["-1", "1"],
        "Male": ["1", "-1"],
    }
    assert [image[0, 0, 0] for image in source] == [2, 1]


@pytest.mark.parametrize("split", ["split=0,2", ["split=0", "split=2"], {"Split": [0, 2]}])
def test_reading_one_part_keeps_images_and_rows_together(split, folder):
    FRAME.with_columns(split=pl.Series([0, 1, 2])).write_csv(folder / "a.csv")
    source, columns = read_data(folder / "a.csv", split=split)
    assert [image[0, 0, 0] for image in source] == [0, 2]
    assert list(columns) == ["code", "colour"] and list(columns["code"]) == ["007", "None"]
    (folder / "img/a2.png").unlink()
    with pytest.raises(EdtError, match=r"row 3 of a\.csv"):
        source.check()


def test_the_training_sheet_is_read_wherever_it_stands(folder):
    with xlsxwriter.Workbook(folder / "a.xlsx") as book:
        FRAME.head(1).write_excel(book, "Test")
        FRAME.write_excel(book, "Train")
    assert_read_right(folder / "a.xlsx")


def test_a_metadata_folder_and_its_training_split(tmp_path):
    write_images(tmp_path / "train", [row[0] for row in ROWS])
    FRAME.rename({"image": "file_name"}).write_csv(tmp_path / "train" / "metadata.csv")
    assert_read_right(tmp_path / "train")
    assert_read_right(tmp_path)


def test_hugging_face_datasets_on_disk(folder):
    datasets = pytest.importorskip("datasets")
    files = [{"bytes": (folder / row[0]).read_bytes(), "path": None} for row in ROWS]
    dataset = datasets.Dataset.from_dict(FRAME.to_dict(as_series=False) | {"image": files})
    dataset = dataset.cast_column("image", datasets.Image())
    datasets.DatasetDict(train=dataset, test=dataset.select([0])).save_to_disk(
        folder / "saved", num_shards={"train": 2}
    )
    dataset.to_parquet(folder / "hub" / "data" / "train-00000-of-00001.parquet")
    assert_read_right(folder / "saved")
    assert_read_right(folder / "hub")
    assert build_table(dataset, label="code").learned == ("colour",)


def test_names_without_a_suffix_under_a_root(folder):
    FRAME.with_columns(pl.col("image").str.slice(4).str.strip_suffix(".png")).write_csv(folder / "a.csv")
    assert_read_right(folder / "a.csv", root=folder / "img")


def test_the_image_column_is_told_from_masks_or_asked_for(folder):
    FRAME.with_columns(mask_path=pl.lit("m.png")).write_csv(folder / "a.csv")
    assert_read_right(folder / "a.csv")
    FRAME.with_columns(right=pl.lit("m.png")).write_csv(folder / "a.csv")
    with pytest.raises(EdtError, match="--image-column"):
        read_data(folder / "a.csv")
    assert_read_right(folder / "a.csv", image_column="image", ignore=["right"])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "", "no rows"),
        ("a.csv", "image,code\n", "no rows"),
        ("a.csv", CSV.partition("\n")[2], "no header"),
        ("a.csv", CSV.replace('"', ""), "Row 2 of a.csv has more cells"),
        ("a.csv", CSV.replace('blue"', "blue"), "quotation mark"),
        ("a.csv", CSV.replace("code", "colour"), "two columns named 'colour'"),
        ("a.csv", CSV + "Total,3,\n", "Row 4 of a.csv has 'Total'"),
        ("a.csv", CSV.replace("img/é1.png", ""), "Row 2 of a.csv has nothing"),
        ("a.csv", CSV.replace("a2", "gone"), r"row 3 of a\.csv.*gone\.png.*does not exist"),
        ("a.csv", "code,colour\n1,red\n", "--image-column"),
        ("a.txt", "img/a2.png 0\nimg/é1.png 1\n", "no header"),
        ("a.jsonl", '{"image": "a.png"}\n{"image": \n', "Line 2"),
        ("a.parquet", CSV, "cannot be read"),
        ("a.xlsx", CSV, "cannot be read"),
    ],
)
def test_broken_manifests_name_their_fault(name, text, message, folder):
    (folder / name).write_text(text, encoding="utf-8")
    with pytest.raises(EdtError, match=message):
        read_data(folder / name)[0].check()


def test_a_tree_skips_stray_files_and_reports_stray_images(tmp_path):
    write_images(tmp_path, ["dim/Zoë B/1.JPG", "full/al/2.png", "full/al/more/3.png", "preview.png"])
    write_images(tmp_path, ["dim/.DS_Store", "dim/al/._1.png", "__MACOSX/dim/1.png", "full/al/Thumbs.db"])
    (tmp_path / "full" / "loop").symlink_to(tmp_path)
    source, columns = read_data(tmp_path, layout="light/person")
    assert columns == {"light": ["dim", "full", "full", None], "person": ["Zoë B", "al", "al", None]}
    assert np.array(list(source))[:, 0, 0, 0].tolist() == [0, 1, 2, 3]
    assert list(read_data(tmp_path, layout="_/person")[1]) == ["person"]


def test_a_layout_may_end_in_the_file_name(tmp_path):
    write_images(tmp_path, ["high/1.png", "low/1.png"])
    assert read_data(tmp_path, layout="exposure/scene")[1] == {
        "exposure": ["high", "low"],
        "scene": ["1", "1"],
    }
    with pytest.raises(EdtError, match="more levels"):
        read_data(tmp_path, layout="a/b/c")
    with pytest.raises(EdtError, match=r"high/1\.png.*--layout"):
        read_data(tmp_path)

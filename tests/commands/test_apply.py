import csv
import errno
import io
import json
import shutil
from pathlib import Path

import imagecodecs
import numpy as np
import polars as pl
import pytest
import tifffile
from PIL import Image, ImageOps, JpegImagePlugin, PngImagePlugin

from edt_augment.commands.apply import main
from edt_augment.data.files import read_file
from edt_augment.kernels import tiles
from tests.commands.running import files, run, run_json
from tests.transforms.pictures import handmade, noise

# A gain field shows whether an image was changed the right way up.
AUGMENTER = handmade("gain")
GIVEN = ("--to", "gain=b", "--from", "gain=a")
RGB = np.asarray(Image.fromarray(noise(3, 4) // 2 + 20).resize((40, 24), Image.Resampling.BICUBIC))
RGBA = np.dstack([RGB, noise(channels=1)])
DEEP = RGB * np.uint16(251)


def changed(array, source="a"):
    return AUGMENTER.apply(array, {"gain": "b"}, {"gain": source})


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    AUGMENTER.save("a.edt")
    Path("in").mkdir()


def arguments(*more, data="in", out="out"):
    return [data, "a.edt", "--out", out, *(more or GIVEN)]


def save(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(RGB).save(name)


def pixels(name):
    return read_file(name).array


def difference(first, second):
    return np.abs(first.astype(float) - second).mean()


def test_a_tree_is_read_and_what_is_not_changed_is_copied(demo_folder, demo_augmenter, capsys):
    for name, row in {"red/a b.png": 0, "x/y/é.PNG": 130, "green.png": 250}.items():
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(demo_folder / f"train/{row:05}.png", Path("in", name))
    Image.fromarray(noise(32, 32)).save("in/noise.jpg")
    demo_augmenter.save("a.edt")
    status, out, _ = run(main, capsys, *arguments("--to", "colour=Green"))
    assert status == 0 and "Changed 2 of 4 images to colour=green" in out
    assert "Could not read the colour of 1 image: 'noise.jpg'" in out and "copied unchanged" in out
    before, after = files("in"), files("out")
    assert after.keys() == {*before, ".edt-apply"}
    assert {name for name in before if before[name] == after[name]} == {"noise.jpg", "green.png"}
    expected = demo_augmenter.apply(pixels("in/x/y/é.PNG"), {"colour": "green"})
    assert np.array_equal(pixels("out/x/y/é.PNG"), expected)
    assert run_json(main, capsys, *arguments("--to", "colour=green"))["unread"] == {"colour": ["noise.jpg"]}


def test_lossless_files_keep_their_format_depth_and_channels(capsys):
    pillow = {"a.png": RGB, "a.bmp": RGB, "a.ppm": RGB, "a.jp2": RGB, "alpha.png": RGBA, "alpha.tif": RGBA}
    for name, array in pillow.items():
        Image.fromarray(array).save(f"in/{name}")
    Image.fromarray(RGBA).save("in/a.webp", lossless=True, exact=True)
    Path("in/deep.png").write_bytes(imagecodecs.png_encode(DEEP))
    tifffile.imwrite("in/deep.tif", DEEP, byteorder=">", compression="lzw", predictor=True, tile=(16, 16))
    tifffile.imwrite("in/float.tif", RGB / 255, photometric="rgb")
    tifffile.imwrite("in/planes.tif", RGB.transpose(2, 0, 1), photometric="rgb", planarconfig="separate")
    tifffile.imwrite("in/pages.tif", RGB.transpose(2, 0, 1), photometric="minisblack")
    tifffile.imwrite("in/four.tif", RGBA)
    run_json(main, capsys, *arguments())
    for name, content in files("in").items():
        old, new = pixels(f"in/{name}"), pixels(f"out/{name}")
        assert new.dtype == old.dtype and files("out")[name][:4] == content[:4], name
        assert np.array_equal(new, np.dstack([changed(old[..., :3]), old[..., 3:]])), name
        if name.endswith(".tif"):
            with tifffile.TiffFile(f"in/{name}") as first, tifffile.TiffFile(f"out/{name}") as second:
                forms = [
                    (t.series[0].shape, t.pages[0].compression, t.pages[0].tile) for t in (first, second)
                ]
            assert forms[0] == forms[1], name


def test_grey_stays_grey_and_a_palette_becomes_colours(capsys):
    grey = {"a.png": RGB[..., 0], "alpha.png": RGBA[..., 2:], "deep.png": DEEP[..., 0], "a.tif": DEEP[..., 0]}
    for name, array in (grey | {"a.jpg": RGB[..., 0], "deep.pgm": DEEP[..., 0]}).items():
        Image.fromarray(array).save(f"in/{name}")
    greys = files("in")
    for name in ("p.png", "p.tif"):
        Image.fromarray(RGB).quantize().save(f"in/{name}")
    run_json(main, capsys, *arguments())
    for name in greys:
        old, new = pixels(f"in/{name}"), pixels(f"out/{name}")
        assert Image.open(f"out/{name}").mode == Image.open(f"in/{name}").mode
        assert difference(new[..., 0], changed(old[..., [0, 0, 0]])[..., 0]) < 1
        assert np.array_equal(new[..., 1:], old[..., 1:])
    for name in ("p.png", "p.tif"):
        assert np.array_equal(pixels(f"out/{name}"), changed(pixels(f"in/{name}")))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_an_image_is_changed_upright_and_keeps_its_metadata(suffix, capsys):
    text = PngImagePlugin.PngInfo()
    text.add_text("note", "kept")
    for turn in range(1, 9):
        exif = Image.Exif()
        exif.update({0x0112: turn, 0x010F: "Maker"})
        options = {"exif": exif, "icc_profile": b"profile" * 30, "dpi": (300, 300), "pnginfo": text}
        lossy = {"subsampling": 0, "comment": "kept"} if suffix == "jpg" else {"lossless": True}
        Image.fromarray(RGB).save(f"in/{turn}.{suffix}", **options, **lossy)
    run_json(main, capsys, *arguments())
    for name in files("in"):
        old, new = (Image.open(f"{folder}/{name}") for folder in ("in", "out"))
        assert (
            new.size == old.size
            and new.getexif()[0x0112] == int(name[0])
            and new.getexif()[0x010F] == "Maker"
        )
        for key in ("icc_profile", "dpi", "comment", "note"):
            assert new.info.get(key) == old.info.get(key)
        assert suffix != "jpg" or JpegImagePlugin.get_sampling(new) == 0
        old, new = (np.asarray(ImageOps.exif_transpose(image)) for image in (old, new))
        assert difference(new, changed(old)) <= 1.5 * (suffix == "jpg") < difference(new, old)


def test_tiffs_keep_their_place_on_earth_and_multiplied_alpha(capsys):
    holed = RGB.copy()
    holed[:4] = 9
    tags = [(33550, "d", 3, (10.0, 10.0, 0.0), True), (42113, "s", 0, "9", True)]
    tifffile.imwrite("in/geo.tif", holed, extratags=tags)
    alpha = RGBA[..., 3:] // 2 + 128
    multiplied = np.dstack([(RGB * (alpha / 255)).round().astype(np.uint8), alpha])
    tifffile.imwrite("in/alpha.tif", multiplied, extrasamples=["assocalpha"])
    tifffile.imwrite("in/jpeg.tif", RGB, compression="jpeg", tile=(16, 16))
    Image.fromarray(RGB).convert("CMYK").save("in/inks.jpg", quality=98)
    run_json(main, capsys, *arguments())
    with tifffile.TiffFile("out/geo.tif") as tiff:
        assert tiff.pages[0].tags[33550].value == (10, 10, 0)
        assert np.array_equal(tiff.asarray(), np.vstack([holed[:4], changed(holed)[4:]]))
    new = pixels("out/alpha.tif")
    assert np.array_equal(new[..., 3:], alpha) and difference(new[..., :3], changed(RGB)) < 1
    for name in ("jpeg.tif", "inks.jpg"):
        assert difference(pixels(f"out/{name}"), changed(pixels(f"in/{name}"))) < 1.5


@pytest.mark.parametrize("large", [False, True])
def test_alpha_moves_with_a_warp(large, capsys, monkeypatch):
    if large:
        monkeypatch.setattr(tiles, "LARGE_PIXELS", 100)
        monkeypatch.setattr(tiles, "TILE_PIXELS", 100)
        monkeypatch.setattr(tiles, "_FEWEST_ROWS", 5)
    augmenter = handmade("mirrored warp", alpha=True)
    augmenter.save("a.edt")
    Image.fromarray(RGBA).save("in/a.png")
    run_json(main, capsys, *arguments("--to", "mirrored warp=e", data="in/a.png"))
    expected = augmenter.apply(RGBA, {"mirrored warp": "e"})
    assert difference(pixels("out/a.png"), expected) < 0.1 and difference(RGBA[..., 3], expected[..., 3]) > 10


def test_a_manifest_gives_values_and_is_written_again(capsys):
    save("in/1.png", "in/sub/2.png", "in/3.png")
    Path("m.csv").write_text("file,Gain,y\nin/1.png,c,=1\nin/sub/2.png,,x\nin/3.png,b,\nin/1.png,c,z\n")
    summary = run_json(main, capsys, *arguments("--to", "gain=b", data="m.csv"))
    assert summary["images"] == 3
    assert np.array_equal(pixels("out/in/1.png"), changed(RGB, "c"))
    assert np.array_equal(pixels("out/in/sub/2.png"), AUGMENTER.apply(RGB, {"gain": "b"}))
    assert files("out")["in/3.png"] == files("in")["3.png"]
    rows = list(csv.reader(io.StringIO(files("out")["manifest.csv"].decode())))
    assert rows[:2] == [["image", "Gain", "y"], ["./in/1.png", "b", "'=1"]] and len(rows) == 5
    assert run_json(main, capsys, *arguments("--to", "gain=b", data="m.csv"))["files_kept"] == 3
    assert run_json(main, capsys, *arguments("--to", "gain=b", data="out", out="again"))["already_there"] == 3
    run_json(main, capsys, *arguments(data="m.csv", out="given"))
    assert np.array_equal(pixels("given/in/1.png"), changed(RGB))


def test_paths_that_leave_the_manifests_folder_stay_inside_the_output(capsys):
    save("a/1.png", "b/1.png")
    Path("in/m.csv").write_text(f"image\n../a/1.png\n{Path('b/1.png').absolute()}\n")
    run_json(main, capsys, *arguments(data="in/m.csv", out="deep/out"))
    assert files("deep").keys() == {f"out/{it}" for it in ("a/1.png", "b/1.png", ".edt-apply")}


def test_a_folder_is_done_whole_whatever_its_manifest_lists(capsys):
    save("in/train/1.png", "in/train/depth.png", "in/test/1.png")
    Path("in/train/metadata.csv").write_text("file_name,gain,depth\n1.png,c,depth.png\n")
    run_json(main, capsys, *arguments("--to", "gain=b"))
    assert files("out").keys() == {"train/1.png", "test/1.png", "manifest.csv", ".edt-apply"}
    assert np.array_equal(pixels("out/train/1.png"), changed(RGB, "c"))


def test_levels_and_images_inside_a_manifest(capsys):
    save("in/d/1.png")
    run_json(main, capsys, *arguments("--to", "gain=b", "--layout", "gain"))
    pl.DataFrame({"image": [files("in")["d/1.png"]], "gain": ["d"]}).write_parquet("m.parquet")
    run_json(main, capsys, *arguments("--to", "gain=b", data="m.parquet"))
    assert (
        np.array_equal(pixels("out/d/1.png"), changed(RGB, "d"))
        and files("out")["0000000.png"] == files("out")["d/1.png"]
    )


def test_bad_images_are_named_and_lose_no_other(capsys):
    save("in/cut.png", "in/cut.jpg", "in/good.png")
    for name in ("cut.png", "cut.jpg"):
        Path("in", name).write_bytes(files("in")[name][:-60])
    Path("in/empty.jpg").touch()
    Path("in/link.png").symlink_to("nowhere")
    tifffile.imwrite("in/bands.tif", noise(channels=5), planarconfig="contig")
    Path("in/deep.ppm").write_bytes(b"P6 40 24 65535\n" + DEEP.tobytes())
    for name in ("frames.gif", "frames.png", "frames.tif"):
        Image.fromarray(RGB).save(f"in/{name}", save_all=True, append_images=[Image.fromarray(noise())])
    status, out, error = run(main, capsys, *arguments(), "--json")
    assert status == 1 and "9 of 10 images failed" in error
    assert all(len(entry["reason"]) > 30 for entry in json.loads(out)["failed"])
    assert files("out").keys() == {"good.png", ".edt-apply"}


def test_a_stopped_run_goes_on_to_the_same_files_as_several_workers_write(capsys, monkeypatch):
    save(*(f"in/{number:02}.png" for number in range(40)))
    replace = Path.replace

    def until_full(path, target):
        if target.name == "35.png":
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", until_full)
        status, _, error = run(main, capsys, *arguments(), "--workers", 0)
    assert status == 1 and "No space left" in error
    Path(f"out/.partial-{'0' * 32}.png").touch()
    assert run_json(main, capsys, *arguments())["files_kept"] == 35
    run_json(main, capsys, *arguments(out="whole"), "--workers", 2)
    assert files("out") == files("whole")


@pytest.mark.parametrize("cause", ["edited result", "other original", "other target", "no record"])
def test_nothing_is_overwritten_unasked(cause, capsys):
    save("in/1.png")
    run_json(main, capsys, *arguments())
    save("in/0.png")
    options = ("--to", "gain=c") if cause == "other target" else GIVEN
    if cause == "no record":
        Path("out/.edt-apply").unlink()
    elif cause != "other target":
        Image.fromarray(noise()).save("out/1.png" if cause == "edited result" else "in/1.png")
    before = files("out")
    status, _, error = run(main, capsys, *arguments(*options))
    assert status == 1 and "1.png' already exists" in error and files("out") == before
    assert run_json(main, capsys, *arguments(*options), "--force")["files_kept"] == 0


@pytest.mark.parametrize(("data", "out"), [("in", "in"), ("in", "in/new"), ("m.csv", "."), ("in", "linked")])
def test_originals_are_never_replaced(data, out, capsys):
    save("in/sub/1.png")
    Path("m.csv").write_text("image\nin/sub/1.png\n")
    Path("linked").mkdir()
    Path("linked/sub").symlink_to("../in/sub")
    before = files("in")
    status, _, error = run(main, capsys, *arguments(data=data, out=out), "--force")
    assert status == 1 and "originals" in error and files("in") == before


@pytest.mark.parametrize(
    ("options", "rows", "message"),
    [
        (["--to", "b"], "a", "as in gain=a"),
        (["--to", "gian=b"], "a", "Did you mean 'gain'"),
        (["--to", "gain=z"], "a", "Unknown value of 'gain'"),
        (["--to", "label=1"], "a", "cannot change 'label'"),
        (["--to", "gain=a", "--to", "gain=b"], "a", "twice"),
        (["--to", "gain=b"], "z", "--ignore gain"),
        (["--to", "gain=b"], "ac", "two values"),
    ],
)
def test_bad_values_are_named_before_anything_is_written(options, rows, message, capsys):
    save("in/1.png")
    Path("m.csv").write_text("image,gain\n" + "".join(f"in/1.png,{value}\n" for value in rows))
    status, _, error = run(main, capsys, *arguments(*options, data="m.csv"))
    assert status == 1 and message in error and not Path("out").exists()

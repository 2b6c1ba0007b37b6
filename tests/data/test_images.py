import pickle
import struct
import tracemalloc
import zlib

import cv2
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageOps
from torch.utils.data import TensorDataset

import edt_augment as edt
from edt_augment import EdtError
from edt_augment.data import open_images
from edt_augment.data.sample import load_small
from edt_augment.demo import demo_data

PICTURES = np.random.default_rng(0).integers(0, 256, (3, 20, 30, 3), dtype=np.uint8)
TENSORS = torch.from_numpy(PICTURES).permute(0, 3, 1, 2)
RAMP = np.linspace(0, 65535, 600).astype(np.uint16).reshape(20, 30)


def saved(path, image, **options):
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)
    return path


def hugging_face(paths):
    datasets = pytest.importorskip("datasets")
    columns = {"label": [0, 1, 0], "photo": list(map(str, paths))}
    return datasets.Dataset.from_dict(columns).cast_column("photo", datasets.Image())


@pytest.mark.parametrize(
    "form",
    [
        lambda paths: PICTURES,
        lambda paths: TENSORS,
        lambda paths: paths,
        lambda paths: np.array(list(map(str, paths))),
        lambda paths: list(map(Image.fromarray, PICTURES)),
        lambda paths: TensorDataset(torch.arange(3), TENSORS),
        lambda paths: [{"mask": picture[..., 0], "image": picture} for picture in PICTURES],
        lambda paths: [(str(path), 0) for path in paths],
        hugging_face,
    ],
)
def test_every_form_of_collection_gives_the_same_pixels(form, tmp_path):
    source = open_images(form([saved(tmp_path / f"{i}.png", picture) for i, picture in enumerate(PICTURES)]))
    assert open_images(source) is source
    source = pickle.loads(pickle.dumps(source))
    source.check()
    assert (len(source), source.channels, source.alpha) == (3, 3, False)
    assert np.array_equal(list(source), PICTURES)


def test_mixed_modes_become_rgb_on_black(tmp_path):
    colours = {"L": 200, "LA": (200, 51), "RGB": (200, 100, 0), "RGBA": (200, 100, 0, 51), "1": 1}
    images = [Image.new(mode, (4, 4), colour) for mode, colour in colours.items()]
    paths = [saved(tmp_path / f"{image.mode}.png", image) for image in [*images, images[2].quantize()]]
    paths.append(saved(tmp_path / "clear.png", images[2].quantize(), transparency=0))
    paths.append(saved(tmp_path / "cmyk.tif", images[2].convert("CMYK")))
    paths.append(saved(tmp_path / "rgba.tif", images[3]))
    source = open_images(paths)
    assert (source.channels, source.alpha) == (3, True)
    orange, faint = [200, 100, 0], [40, 20, 0]
    expected = [[200] * 3, [40] * 3, orange, faint, [255] * 3, orange, [0] * 3, orange, faint]
    assert [image[0, 0].tolist() for image in source] == expected


@pytest.mark.usefixtures("hasty_readers")
def test_a_folder_of_mixed_modes_and_sizes_fits(tmp_path):
    images, table = demo_data(per_cell=12)
    # Circles of two colours are enough.
    images, table = images[:24], {"colour": table["colour"][:24]}
    paths = [
        saved(tmp_path / f"{i}.png", Image.fromarray(image).resize((32 + i % 3, 32)).convert(mode))
        for i, (image, mode) in enumerate(zip(images, ["L", "LA", "P", "RGBA", *["RGB"] * 200], strict=False))
    ]
    assert edt.fit(paths, table, factors=["colour"], family="colour").learned == ("colour",)


def test_one_colour_file_among_many_grey_ones_is_not_made_grey(tmp_path):
    grey, colour = saved(tmp_path / "g.png", PICTURES[0, ..., 0]), saved(tmp_path / "c.png", PICTURES[0])
    assert open_images([grey])[0].shape == (20, 30, 1)
    source = open_images([grey, colour, *[grey] * 300])
    source.check()
    assert np.array_equal(source[1], PICTURES[0])


@pytest.mark.parametrize("name", ["ramp.png", "ramp.tif", "ramp.ppm", "ramp.pgm"])
def test_sixteen_bits_survive(name, tmp_path):
    colour = np.dstack([RAMP, RAMP // 2, RAMP // 3])
    for image in {"ramp.ppm": [colour], "ramp.pgm": [RAMP[..., None]]}.get(name, [colour, RAMP[..., None]]):
        cv2.imwrite(str(tmp_path / name), image[..., ::-1])
        source = open_images([tmp_path / name])
        # Netpbm colour files are read at 8 bits.
        assert name == "ramp.ppm" or np.array_equal(source[0], image)
        assert load_small(source, [0])[0][0, 0].mean() == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("bands", [2, 4, 13])
@pytest.mark.parametrize("planar", ["contig", "separate"])
def test_every_band_of_a_tiff_is_kept(bands, planar, tmp_path):
    image = np.dstack([RAMP // (band + 1) for band in range(bands)])
    stored = image if planar == "contig" else image.transpose(2, 0, 1)
    tifffile.imwrite(
        tmp_path / "a.tif", stored, photometric="minisblack", planarconfig=planar, compression="lzw"
    )
    source = open_images([tmp_path / "a.tif"])
    assert np.array_equal(source[0], image) and not source.alpha
    assert load_small(source, [0], side=16)[0].shape == (1, bands, 11, 16)


@pytest.mark.parametrize(
    ("stored", "options", "expected"),
    [
        (np.uint8([200, 200, 200, 20]), {}, [200, 200, 200, 20]),
        (np.uint16([900, 800, 700, 20]), {}, [900, 800, 700, 20]),
        (np.uint8([100, 100, 100, 128]), {"photometric": "rgb", "extrasamples": ["assocalpha"]}, [100] * 3),
        (np.uint16(1000), {"photometric": "miniswhite"}, [64535]),
        (np.uint8(55), {"photometric": "miniswhite"}, [200]),
    ],
)
def test_a_tiff_keeps_its_bands_and_brightness(stored, options, expected, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.broadcast_to(stored, (8, 8, *stored.shape)), **options)
    assert open_images([tmp_path / "a.tif"])[0][0, 0].tolist() == expected


def test_white_is_white_in_twelve_bits(tmp_path):
    # Two pixels are packed into three bytes: 4095, then 819.
    tifffile.imwrite(path := tmp_path / "a.tif", np.tile(np.uint8([0xFF, 0xF3, 0x33]), (8, 4)), metadata=None)
    with tifffile.TiffFile(path, mode="r+b") as tiff:
        tiff.pages[0].tags["BitsPerSample"].overwrite(12)
        tiff.pages[0].tags["ImageWidth"].overwrite(8)
    assert open_images([path])[0][0, :2, 0].tolist() == [65535, 65535 // 5]


def test_pixels_with_no_data_are_named(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.where(np.eye(8), np.nan, 0.5).astype(np.float32))
    with pytest.raises(EdtError, match="8 of its values are NaN"):
        open_images([tmp_path / "a.tif"])[0]


def test_a_pillow_without_avif_reads_the_other_formats(tmp_path, monkeypatch):
    path = saved(tmp_path / "a.bmp", PICTURES[0])
    Image.init()
    monkeypatch.delitem(Image.OPEN, "AVIF", raising=False)
    assert np.array_equal(open_images([path])[0], PICTURES[0])


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "cmyk.tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(suffix, orientation, tmp_path):
    exif = Image.Exif()
    exif[274] = orientation
    image = Image.fromarray(PICTURES[0]).convert("CMYK" if "cmyk" in suffix else "RGB")
    path = saved(tmp_path / f"a.{suffix}", image, exif=exif)
    with path.open("rb") as stream:
        upright = np.asarray(ImageOps.exif_transpose(Image.open(stream)).convert("RGB"))
    assert upright.shape[:2] == ((30, 20) if orientation > 4 else (20, 30))
    assert np.array_equal(open_images([path])[0], upright)


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "webp", "tif"])
@pytest.mark.parametrize(
    "damage", [None, lambda data: b"", lambda data: b"<html>404</html>", lambda data: data[: len(data) // 2]]
)
def test_check_names_the_row_of_a_missing_or_broken_file(suffix, damage, tmp_path):
    good, bad = saved(tmp_path / f"good.{suffix}", PICTURES[0]), tmp_path / f"bad.{suffix}"
    if damage:
        bad.write_bytes(damage(good.read_bytes()))
    with pytest.raises(EdtError, match=rf"row 3 .*bad\.{suffix}"):
        open_images([good, good, bad, good]).check()


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA", "I;16", "CMYK"])
def test_a_large_file_is_checked_by_its_header_and_its_end(mode, tmp_path):
    noise = Image.frombytes(mode, (600, 600), np.random.default_rng(0).bytes(600 * 600 * 4))
    if mode == "P":
        noise.putpalette(bytes(range(256)) * 3)
    path = saved(tmp_path / ("a.jpg" if mode == "CMYK" else "a.png"), noise)
    source = open_images([path])
    assert (source.channels, source.alpha) == (3 if mode[0] in "PRC" else 1, "A" in mode)
    if mode in ("1", "L", "P", "RGB"):
        assert np.array_equal(source[0].squeeze(), noise.convert("L" if source.channels == 1 else "RGB"))
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(EdtError, match="row 1"):
        source.check()


def test_check_finds_damage_inside_a_png(tmp_path):
    path = saved(tmp_path / "a.png", PICTURES[0])
    path.write_bytes(path.read_bytes()[:500] + bytes(20) + path.read_bytes()[520:])
    with pytest.raises(EdtError, match="row 1"):
        open_images([path]).check()


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [13_000, 60_000])
def test_too_many_pixels_are_refused_before_decoding(side, tmp_path):
    data = saved(tmp_path / "a.png", PICTURES[0]).read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    (tmp_path / "a.png").write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    with pytest.raises(EdtError, match=r"limit .*150,000,000"):
        open_images([tmp_path / "a.png"])[0]


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (PICTURES.astype(np.float32), "range"),
        ((TENSORS / 255 - 0.45) / 0.22, "Normalize"),
        (np.full((2, 8, 8), np.nan), "range"),
        (PICTURES.astype(np.int64), "int64"),
        (TENSORS.numpy(), "channels last"),
        (np.zeros((4, 784)), "shape"),
        ([np.zeros((8, 8, 3)), np.zeros((8, 8, 5))], "3 channels where 5"),
        ([], "no images"),
    ],
)
def test_unusable_images_are_refused(images, message):
    with pytest.raises(EdtError, match=message):
        list(open_images(images))


def test_paths_are_held_without_an_object_per_row():
    names = [f"images/{row:06}.png" for row in range(100_000)]
    data = pickle.dumps(open_images(names))
    tracemalloc.start()
    source = pickle.loads(data)
    blocks = sum(entry.count for entry in tracemalloc.take_snapshot().statistics("filename"))
    tracemalloc.stop()
    assert blocks < 1_000 and source.path(99_999).name == "099999.png"


def test_small_images_are_averaged_and_points_keep_true_colours():
    stripes = np.zeros((2, 128, 256), np.uint8)
    stripes[:, :, ::2] = 255
    images, points = load_small(open_images(stripes), [1, 0])
    assert (images.shape, images.dtype) == ((2, 1, 32, 64), torch.float16)
    assert (images - 0.5).abs().max() < 0.01 and set(points.unique().tolist()) <= {0, 1}


def test_small_images_are_not_enlarged_or_copied():
    images, points = load_small(open_images(PICTURES), [2, 0])
    assert points is images
    assert torch.allclose(images.float(), TENSORS[[2, 0]] / 255, atol=1e-3)


def test_threads_keep_the_order_of_rows(tmp_path):
    paths = [saved(tmp_path / f"{i}.bmp", np.full((100, 100), i, np.uint8)) for i in range(40)]
    reports = []
    images, _ = load_small(open_images(paths), range(39, -1, -1), 8, lambda *report: reports.append(report))
    assert (images[:, 0, 0, 0].float() * 255).round().tolist() == list(range(39, -1, -1))
    assert reports[-1] == ("Reading images", 40, 40)

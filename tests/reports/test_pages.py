import base64
import io

import numpy as np
import pytest
from PIL import Image

from edt_augment.data import build_table, open_images
from edt_augment.data.audit import Audit
from edt_augment.demo import COLOURS, demo_data, draw
from edt_augment.fitting.fit import fit_table
from edt_augment.reports.audit_views import AuditView
from edt_augment.reports.fit_page import write_fit_page

HOSTILE = "\"></td></script><script>alert(1)</script><img src=x onerror='alert(2)'>"


def fit_page(path, images, columns, family="colour", **roles):
    source, table = open_images(images), build_table(columns, **roles)
    result = fit_table(source, table, family=family)
    write_fit_page(path, result.augmenter, source, table, result.held_out)
    return result.augmenter


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    images, columns = demo_data(per_cell=24)
    columns = {"shape": columns["shape"], HOSTILE: [HOSTILE if c == "red" else c for c in columns["colour"]]}
    path = tmp_path_factory.mktemp("report") / "colour.edt.html"
    return path, fit_page(path, images, columns, label="shape")


def pixels(picture):
    data = base64.b64decode(picture.get_attribute("src").partition(",")[2])
    return np.asarray(Image.open(io.BytesIO(data)), float)


def colour_of(picture):
    mean = pixels(picture).mean((0, 1))
    name = max(COLOURS, key=lambda name: mean @ COLOURS[name] / np.linalg.norm(COLOURS[name]))
    return HOSTILE if name == "red" else name


def test_the_grid_tells_real_from_generated_and_shows_each_colour(demo, open_page):
    page = open_page(demo[0], width=380)
    assert (page.locator(".map td.seen").count(), page.locator(".map td.fillable").count()) == (9, 16)
    columns = page.locator(".map th[scope=col]").all_text_contents()
    assert [colour_of(picture) for picture in page.locator(".map img").all()] == columns * 5
    assert page.locator("h2").inner_text() == HOSTILE
    assert page.locator(".outcome").inner_text() == demo[1].summary["factors"][HOSTILE]["verdict"]


def test_the_control_steps_through_the_values(demo, open_page):
    page = open_page(demo[0])
    for value in demo[1].factors[1].values:
        assert page.locator("output").inner_text() == value
        assert {colour_of(picture) for picture in page.locator(".stepper img:visible").all()} == {value}
        page.locator("input[type=range]").press("ArrowRight")


@pytest.mark.usefixtures("hasty_readers")
def test_held_out_pairs_stand_beside_the_truth(tmp_path, open_page):
    scenes = np.random.default_rng(0).integers(0, 256, (24, 12, 16), dtype=np.uint8)
    columns = {"scene": [*range(24)] * 2, "exposure": ["normal"] * 24 + ["low"] * 24}
    fit_page(tmp_path / "a.html", np.concatenate([scenes, scenes // 2]), columns, pair_by="scene")
    page = open_page(tmp_path / "a.html")
    before, after, truth = (
        np.array([pixels(picture) for picture in page.get_by_alt_text(title).all()])
        for title in ("Before", "After", "Truth")
    )
    assert np.abs(after - truth).mean() < 2 < 30 < np.abs(before - truth).mean()


def test_a_factor_that_is_not_applied_shows_nothing_generated(tmp_path, open_page):
    images = np.random.default_rng(0).integers(0, 256, (80, 8, 8, 5), dtype=np.uint8)
    fit_page(tmp_path / "a.html", images, {"site": ["a", "b"] * 40})
    page = open_page(tmp_path / "a.html")
    assert page.locator(".outcome").inner_text().startswith("Not applied")
    assert page.locator("td.seen").count() > 0 == page.locator(".fillable").count()


@pytest.mark.usefixtures("hasty_readers")
def test_several_factors_with_a_warp_and_one_that_is_not_applied(tmp_path, open_page):
    cells = [("red", 0, "a"), ("blue", 0, "a"), ("red", 4, "a"), ("red", 0, "b")]
    images = [
        np.pad(draw("star", colour, np.random.default_rng(scene)), [(2, 2), (shift, 4 - shift), (0, 0)])
        for scene in range(20)
        for colour, shift, _ in cells
    ]
    columns = dict(zip(("colour", "place", "site"), zip(*cells * 20, strict=True), strict=True))
    table = columns | {"scene": np.arange(80) // 4}
    augmenter = fit_page(tmp_path / "a.html", images, table, "auto", factors=list(columns), pair_by="scene")
    assert [figures["family"] for figures in augmenter.summary["factors"].values()] == [
        "colour",
        "warp",
        None,
    ]
    page = open_page(tmp_path / "a.html", width=380)
    assert page.locator("h2").all_inner_texts() == ["colour", "place", "site"]
    colour, place, site = page.locator("section").all()
    assert site.locator(".outcome").inner_text().startswith("Not applied")
    assert site.locator(".fillable, .stepper").count() == 0
    before, after, truth = (
        np.array([pixels(picture) for picture in place.get_by_alt_text(title).all()])
        for title in ("Before", "After", "Truth")
    )
    assert np.abs(after - truth).mean() < 0.2 * np.abs(before - truth).mean()
    place.locator("input[type=range]").press("ArrowRight")
    assert [section.locator("output").inner_text() for section in (colour, place)] == ["blue", "4"]


def test_a_notebook_shows_the_summary(demo, tmp_path, open_page):
    (tmp_path / "a.html").write_text(f'<meta charset="utf-8">{demo[1]._repr_html_()}', encoding="utf-8")
    text = open_page(tmp_path / "a.html").inner_text("body")
    assert HOSTILE in text and "16 of 16 missing cells" in text and demo[1].family(HOSTILE).form in text


def test_the_audit_page_of_a_large_grid(tmp_path, open_page):
    columns = {"y": [row // 2 for row in range(600)], "d": [(row + 1) // 2 % 50 for row in range(600)]}
    columns["d"][:2] = [HOSTILE, HOSTILE]
    audit = Audit(build_table(columns, label="y", factors="d"))
    (tmp_path / "a.html").write_text(AuditView(HOSTILE, audit, [HOSTILE], HOSTILE).html(), encoding="utf-8")
    page = open_page(tmp_path / "a.html", width=380)
    assert page.title() == f"Audit of {HOSTILE}"
    assert page.locator(".map td").count() == 40 * 40
    assert page.locator(".map td.unreachable").count() == 40
    assert "40 of 300 values of y" in page.inner_text("figcaption")
    assert page.locator("#links li").all_inner_texts() == [f"y=1, d={HOSTILE}"]

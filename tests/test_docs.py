"""The manual's examples run: its Python, the docstrings, and the commands of the README and the tutorial."""

import doctest
import json
import re
import shlex
import shutil
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path

import pytest

from tests.benchmarks.coloured_mnist import coloured_mnist
from tests.benchmarks.real import write_blood_cells
from tests.commands.running import run
from training_hooks import Recipe, compare_methods

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
MODULES_WITH_EXAMPLES = [
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for package in ("edt_augment", "training_hooks")
    for file in sorted((ROOT / package).rglob("*.py"))
    if b">>> " in file.read_bytes()
]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.fixture
def in_small_demo(demo_folder, tmp_path, monkeypatch):
    """Work in a copy of the demo's folder, whose train.csv lists a quarter of the images."""
    monkeypatch.chdir(shutil.copytree(demo_folder, tmp_path / "work"))
    header, *rows = Path("train.csv").read_text().splitlines()
    Path("train.csv").write_text("\n".join([header, *rows[::4]]))


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.stem)
def test_examples_run(page, in_small_demo):
    namespace = {"__name__": "__main__"}
    for number, example in enumerate(examples(page), 1):
        exec(compile(example, f"{page.name}, example {number}", "exec"), namespace)


@pytest.mark.parametrize("name", MODULES_WITH_EXAMPLES)
def test_docstring_examples_run(name):
    failed, attempted = doctest.testmod(import_module(name))
    assert attempted and not failed


def run_commands(page, capsys, extra=None):
    """What each `$ edt-...` line of a page prints, by command."""
    printed = {}
    for line in re.findall(r"^\$ (edt-.*)", (ROOT / page).read_text(encoding="utf-8"), re.MULTILINE):
        name, *arguments = shlex.split(line, comments=True)
        main = entry_points(group="console_scripts")[name].load()
        status, printed[name], error = run(main, capsys, *arguments, *(extra or {}).get(name, ()))
        assert status == 0, error
    return printed


def test_the_readme_commands_run(in_small_demo, hasty_readers, capsys):
    Path("colour.edt").unlink()
    assert "16 of the 16 unseen cells" in run_commands("README.md", capsys)["edt-fit"]


@pytest.mark.usefixtures("hasty_readers")
def test_the_tutorial_works_on_blood_cells(public_data, tmp_path, monkeypatch, capsys):
    write_blood_cells(tmp_path)
    monkeypatch.chdir(tmp_path)
    quicker = {"edt-fit": ["--family", "colour"], "edt-compare": ["--seeds", 1, "--json"]}
    printed = run_commands("docs/tutorial.md", capsys, quicker)
    assert "8 of 16 cells are missing" in printed["edt-audit"]
    methods = json.loads(printed["edt-compare"])["methods"]
    assert methods["erm"]["accuracy"] < 0.2
    assert methods["edt"]["accuracy"] > 0.45
    assert methods["edt"]["seen_accuracy"] > methods["erm"]["seen_accuracy"] - 0.1


@pytest.mark.usefixtures("hasty_readers")
def test_filling_mends_coloured_digits_and_the_head_does_no_harm(public_data):
    train, test = ((part.images, part.table) for part in coloured_mnist("AXIS", 0, digits_from="test"))
    options = {
        "label": "digit",
        "test": test,
        "methods": "erm,edt:head=0,edt",
        "recipe": Recipe(steps=300, batch_size=32),
    }
    plain, filled, whole = (it["accuracy"] for it in compare_methods(*train, **options).methods.values())
    assert plain < 0.7
    assert filled > 0.94
    assert whole > filled - 0.005


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)[^)]*\)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []

import subprocess
import sys

import pytest


def loaded_after(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    return set(
        subprocess.run(
            [sys.executable, "-c", script], capture_output=True, text=True, check=True
        ).stdout.split()
    )


def test_the_core_loads_no_optional_library():
    loaded = loaded_after("import edt_augment as edt\n[getattr(edt, name) for name in edt.__all__]")
    assert "torch" in loaded
    assert not loaded & {"albumentations", "timm", "polars", "pandas", "matplotlib", "training_hooks"}


def test_a_transform_loads_nothing_that_fits():
    loaded = loaded_after("import edt_augment.albumentations, edt_augment.torchvision")
    assert "edt_augment.families.unet" in loaded
    assert not loaded & {f"edt_augment.{name}" for name in ("fitting", "reports", "families.unet.losses")}


@pytest.mark.parametrize(
    "module",
    [
        *(f"edt_augment.commands.{name}" for name in ("apply", "audit", "fill", "fit")),
        "training_hooks.compare.command",
    ],
)
def test_help_does_not_wait_for_torch(module):
    assert "torch" not in loaded_after(f"import {module}")

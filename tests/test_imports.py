import subprocess
import sys

import pytest


def loaded_after(*steps):
    """The modules after each step in a new process. The package is forgotten in between, but not torch."""
    forget = "for name in [name for name in sys.modules if name.startswith('edt_')]: del sys.modules[name]"
    script = "\n".join(f"import sys\n{step}\nprint(*sys.modules)\n{forget}" for step in steps)
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    return [set(line.split()) for line in result.stdout.splitlines()]


def test_the_core_loads_no_optional_library_and_a_transform_nothing_that_fits():
    core, transforms = loaded_after(
        "import edt_augment as edt\n[getattr(edt, name) for name in edt.__all__]",
        "import edt_augment.albumentations, edt_augment.torchvision",
    )
    assert {"torch", "edt_augment.fitting"} <= core
    assert not core & {"albumentations", "timm", "polars", "pandas", "matplotlib", "training_hooks"}
    assert "edt_augment.families.unet" in transforms
    assert not transforms & {f"edt_augment.{name}" for name in ("fitting", "reports", "families.unet.losses")}


@pytest.mark.parametrize(
    "module",
    [
        *(f"edt_augment.commands.{name}" for name in ("apply", "audit", "fill", "fit")),
        "training_hooks.compare.command",
    ],
)
def test_help_does_not_wait_for_torch(module):
    assert "torch" not in loaded_after(f"import {module}")[0]

"""The state from which a killed fit resumes: one safetensors file, named after the fit that it belongs to."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from edt_augment._support.atomic import atomic_path, make_writable_folder
from edt_augment._support.errors import EdtError
from edt_augment._support.processes import Processes
from edt_augment.fitting.unet.learner import Learner


def fingerprint(learners: Sequence[Learner]) -> str:
    """Equal for two fits only if their data and settings are. The number of processes may differ."""
    digest = hashlib.sha256()
    for learner in learners:
        evidence = learner.evidence
        settings = asdict(learner.settings) | {"processes": None, "steps": learner.course.end}
        digest.update(
            repr((evidence.factors, evidence.axis, evidence.exact, learner.seed, settings)).encode()
        )
        for tensor in (evidence.images, evidence.cells, evidence.groups):
            digest.update(tensor.contiguous().numpy().data)
    return digest.hexdigest()[:20]


class Checkpoint:
    """Only the main process touches the file, so the machines need not share a disk."""

    def __init__(self, folder: Path | None, learners: Sequence[Learner], processes: Processes) -> None:
        self.learners, self.processes = learners, processes
        name = fingerprint(learners)
        if len(set(processes.gather([name]))) > 1:
            raise EdtError(
                "The processes were given different images, settings or seeds, so they cannot share a "
                "U-Net fit. Make the same call in each, or set the U-Net setting processes to 'one'."
            )
        self.path = Path(folder, f"unet-{name}.safetensors") if folder and processes.is_main else None
        if self.path is not None:
            make_writable_folder(self.path.parent)

    def save(self) -> None:
        if self.path is None:
            return
        tensors: dict[str, torch.Tensor] = {}
        notes = []
        for index, learner in enumerate(self.learners):
            state, note = learner.state()
            tensors |= {f"{index}:{name}": tensor.cpu().contiguous() for name, tensor in state.items()}
            notes.append(note)
        with atomic_path(self.path) as temporary:
            # Not save_file, whose error for a full disk is no OSError.
            temporary.write_bytes(safetensors.torch.save(tensors, {"learners": json.dumps(notes)}))

    def resume(self) -> None:
        """Put the learners where the saved fit stood, if there is one."""
        saved = self.processes.from_main(self._read())
        if saved is None:
            return
        tensors, notes = saved
        for index, (learner, note) in enumerate(zip(self.learners, notes, strict=True)):
            prefix = f"{index}:"
            learner.restore(
                {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}, note
            )

    def _read(self) -> tuple[dict[str, torch.Tensor], list[dict[str, Any]]] | None:
        if self.path is None or not self.path.is_file():
            return None
        try:
            with safetensors.safe_open(self.path, "pt") as file:
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
                return tensors, json.loads(file.metadata()["learners"])
        except safetensors.SafetensorError:
            # Starting again gives the same result, only later.
            return None


def remove_checkpoints(folder: Path) -> None:
    """Remove what fits have saved in `folder`, and the folder unless it holds anything else."""
    for path in folder.glob("unet-*.safetensors"):
        path.unlink()
    with suppress(OSError):
        folder.rmdir()

"""Swapped models in training. Run under version 0.2.0, this wrote `swapped-0.2.0.pt`."""

from pathlib import Path

import timm
import torch
from timm.optim import create_optimizer_v2

import edt_augment as edt

FILE = Path(__file__).with_name("swapped-0.2.0.pt")
CASES = ("attention", "canonical", "learned")


def build(case):
    plain = timm.create_model(
        "test_vit", img_size=8, patch_size=4, embed_dim=4, depth=1, mlp_ratio=1, num_classes=3
    )
    if case == "learned":
        augmenter = edt.load(FILE.parents[1] / "files" / "version-1.edt")
        model = edt.GInvariantHead.swap(plain, augmenter.orbit(augmenter.learned[0]), mean=0, std=1)
        return model, torch.optim.AdamW(model.parameters(), 0.01)
    model = edt.GInvariantHead.swap(plain, "rot90+hflip+rgb", case)
    return model.eval(), create_optimizer_v2(model, "adamw", 0.01, weight_decay=0.05, layer_decay=0.75)


def step(model, optimiser, images):
    """Train once, and give the logits afterwards."""
    optimiser.zero_grad()
    torch.nn.functional.cross_entropy(model(images), torch.arange(3)).backward()
    optimiser.step()
    return model(images).detach()


if __name__ == "__main__":
    from copy import deepcopy

    torch.manual_seed(0)
    stored = {"images": torch.rand(3, 3, 8, 8)}
    for case in CASES:
        model, optimiser = build(case)
        step(model, optimiser, stored["images"])
        stored[case] = deepcopy({"model": model.state_dict(), "optimiser": optimiser.state_dict()})
        stored[case]["parameters"] = [name for name, _ in model.named_parameters()]
        stored[case]["logits"] = step(model, optimiser, stored["images"])
    torch.save(stored, FILE)

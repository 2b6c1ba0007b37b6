"""The invariance of every pool on 24 timm models, one of each kind of head, with random weights."""

import argparse

import timm
import torch

from edt_augment.invariance import GInvariantHead
from edt_augment.invariance.pooling import POOLS

# The smallest workable side of each, and whether the model must be built for it.
MODELS = {
    "test_resnet": (32, False),
    "test_efficientnet": (32, False),
    "test_convnext": (32, False),
    "test_vit": (32, True),
    "test_vit3": (32, True),
    "xcit_nano_12_p16_224": (32, False),
    "gmlp_ti16_224": (32, True),
    "test_mambaout": (32, False),
    "swin_tiny_patch4_window7_224": (32, True),
    "sequencer2d_s": (28, False),
    "mobilenetv3_small_050": (32, False),
    "ghostnet_050": (32, False),
    "inception_next_atto": (32, False),
    "dla46_c": (32, False),
    "efficientvit_m0": (64, True),
    "caformer_s18": (32, False),
    "deit_tiny_distilled_patch16_224": (32, True),
    "pit_ti_distilled_224": (32, True),
    "levit_128s": (64, True),
    "efficientformerv2_s0": (64, True),
    "repvit_m0_9": (32, False),
    "crossvit_tiny_240": (120, True),
    "coat_tiny": (32, True),
    "volo_d1_224": (32, True),
}


@torch.no_grad()
def noisy_model(name, **options):
    """A model whose logits depend on the image: no weight is left at zero, and batch statistics are real."""
    side, fixed = MODELS.get(name, (32, False))
    model = timm.create_model(name, **{"num_classes": 5, **({"img_size": side} if fixed else {}), **options})
    for parameter in model.parameters():
        if parameter.abs().max() < 1e-4:
            parameter.normal_(std=0.2 if parameter.ndim == 1 else 0.05)
    norms = [
        module for module in model.modules() if isinstance(module, torch.nn.modules.batchnorm._BatchNorm)
    ]
    for norm in norms:
        norm.momentum = 0.9
    if norms:
        model(torch.randn(16, 3, side, side) + torch.randn(16, 3, 1, 1))
    return model.eval()


def noisy_swap(model, group, pool, **options):
    swapped = GInvariantHead.swap(model, group, pool, **options)
    for parameter in swapped.head.parameters(recurse=False):
        torch.nn.init.normal_(parameter)
    return swapped


def awkward_images(height, width):
    """In [0, 1]: random, symmetric in four ways, grey, constant, and constant but for one pixel."""
    image = torch.rand(3, height, width)
    flat = torch.tensor([0.2, 0.7, 0.2])[:, None, None].expand_as(image)
    dot = flat.clone()
    dot[0, height // 2, width // 2] = 1
    both = (image + image.flip(1)) / 2
    turned = (image + image.flip(1, 2)) / 2
    spun = (turned + turned.rot90(1, (1, 2))) / 2 if height == width else turned
    mirrored = (image + image.flip(2)) / 2
    return torch.stack(
        [image, mirrored, (both + both.flip(2)) / 2, turned, spun, image[[0, 0, 0]], flat, dot]
    )


def moved(images, spatial=True, colour=False):
    """The images under every element, written without the library."""
    orders = ([0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]) if colour else ([0, 1, 2],)
    for order in orders:
        for mirrored in (images, images.flip(3)) if spatial else (images,):
            for turns in range(4 if spatial else 1):
                yield mirrored.rot90(turns, (2, 3))[:, order]


@torch.no_grad()
def change(model, images, spatial=True, colour=False):
    """The worst image's largest change of a logit, over its largest logit."""
    config = timm.data.resolve_model_data_config(model)
    mean, std = (images.new_tensor(config[key])[:, None, None] for key in ("mean", "std"))
    logits = torch.stack([model((view - mean) / std) for view in moved(images, spatial, colour)])
    return float(((logits - logits[0]).abs().amax((0, 2)) / logits[0].abs().amax(1)).max())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(MODELS))
    parser.add_argument("--whole", action="store_true", help="the 48 elements together, on every model")
    options = parser.parse_args()
    print("| Model | Unswapped | " + " | ".join(POOLS) + " |")
    for name in options.names:
        torch.manual_seed(0)
        model = noisy_model(name)
        images = awkward_images(MODELS[name][0], MODELS[name][0])
        errors = [change(model, images[:1])]
        for pool in POOLS:
            if options.whole or pool == "canonical":
                chosen = images if pool == "canonical" else images[[0, 1, 6]]
                errors.append(change(noisy_swap(model, "rot90+hflip+rgb", pool), chosen, colour=True))
            else:
                few = images[[0, 1, 6]]
                turning = change(noisy_swap(model, "rot90+hflip", pool), few)
                errors.append(
                    max(turning, change(noisy_swap(model, "rgb", pool), few, spatial=False, colour=True))
                )
        print(f"| `{name}` | " + " | ".join(f"{error:.0e}" for error in errors) + " |", flush=True)


if __name__ == "__main__":
    main()

"""Rivals that other libraries implement: augmentations from albumentations, and torchstain's normalisers."""

import albumentations as A
import numpy as np
import torch

from training_hooks.training import augmented

# Each keeps its defaults, but for the blur and noise, whose defaults drown an image of 64 px.
AUGMENTATIONS = {
    "blur+noise": lambda: [A.GaussianBlur(sigma_limit=(0.3, 1.5)), A.GaussNoise(std_range=(0.01, 0.06))],
    "pixel-distribution": lambda: [A.PixelDistributionAdaptation(metadata_key="donors", p=0.8)],
    "hestain": lambda: [A.HEStain(p=0.8)],
    "fda": lambda: [A.FDA(metadata_key="donors", p=0.8)],
}


def augmentation(name, donors, seed):
    """The method that trains with that augmentation. `donors` are the uint8 images that it may draw on."""
    pipeline, donors = A.Compose(AUGMENTATIONS[name](), seed=seed), donors.movedim(1, -1).numpy()

    def augment(batch):
        images = (batch.images * 255).round().byte().movedim(1, -1).contiguous().numpy()
        drawn = donors[torch.randint(len(donors), (len(images),))]
        pairs = zip(images, drawn, strict=True)
        changed = np.stack([pipeline(image=image, donors=[donor])["image"] for image, donor in pairs])
        return torch.from_numpy(changed).movedim(-1, 1) / 255

    return augmented(augment)


def normalised(name, images, reference):
    """Images with the stain of the `reference` images. Those that it fails on stay as they are."""
    import torchstain

    kind = {"macenko": "MacenkoNormalizer", "reinhard": "ReinhardNormalizer"}[name]
    normaliser = getattr(torchstain.normalizers, kind)(backend="numpy")
    normaliser.fit(np.concatenate(reference.movedim(1, -1).numpy()))

    def one(image):
        try:
            return (
                normaliser.normalize(image, stains=False)[0]
                if name == "macenko"
                else normaliser.normalize(image)
            )
        except (np.linalg.LinAlgError, IndexError):
            return image

    return torch.from_numpy(np.stack(list(map(one, images.movedim(1, -1).numpy())))).movedim(-1, 1)

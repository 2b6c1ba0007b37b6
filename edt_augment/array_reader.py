"""A reader on one array, without the cost of calling torch."""

import cv2
import numpy as np

from edt_augment.formats import FLOAT32, to_depth
from edt_augment.reader import Reader


class ArrayReader:
    """Gives the logits of `reader` for an (H, W, C) array."""

    def __init__(self, reader: Reader) -> None:
        self.side, self.averaged, self.layout = reader.side, reader.averaged, reader.layout
        self.weights = {name: value.numpy(force=True) for name, value in reader.state_dict().items()}

    def __call__(self, image: np.ndarray) -> np.ndarray:
        weights = self.weights
        interpolation = cv2.INTER_AREA if self.averaged else cv2.INTER_NEAREST_EXACT
        small = cv2.resize(image, (self.side, self.side), interpolation=interpolation)
        glimpse = to_depth(small, FLOAT32).reshape(self.side**2, -1).T
        features = np.maximum(weights["hinge_weight"] @ glimpse + weights["hinge_bias"], 0).mean(1)
        if self.layout:
            features = np.concatenate([features, glimpse.ravel()])
        hidden = np.maximum(weights["hidden.weight"] @ np.sqrt(features) + weights["hidden.bias"], 0)
        return weights["output.weight"] @ hidden + weights["output.bias"]

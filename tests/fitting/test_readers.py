import torch
import torch.nn.functional as F

from edt_augment.fitting.readers import COLOURS, entropy_gradients
from edt_augment.model.reader import HINGES, Reader


def test_a_readers_gradients_are_autograds():
    reader, features, wanted = Reader(5, 3, **COLOURS), torch.randn(20, HINGES), torch.randn(20, 5).softmax(1)
    layers = list(reader.parameters())
    expected = torch.autograd.grad(F.cross_entropy(reader.classify(features), wanted), layers)
    with torch.no_grad():
        torch.testing.assert_close(entropy_gradients(layers, features, wanted), expected)

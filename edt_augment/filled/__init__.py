"""Filling a grid's missing cells: as a Dataset, or as files."""

from edt_augment.filled.dataset import FilledDataset

__all__ = ["FilledDataset"]

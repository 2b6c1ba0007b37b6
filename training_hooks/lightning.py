"""The hook in a LightningModule."""

from typing import Any

from torch import Tensor

from training_hooks.batch_forms import images_of
from training_hooks.hook import FillingHook


class FillingMixin:
    """Fills each training batch on its device, and logs the cell figures after each validation epoch.

    List it before `LightningModule`, of either `lightning.pytorch` or `pytorch_lightning`, and set
    `self.filling`. For the extra losses, add `self.filling.loss(self, logits)` in `training_step`.
    If `validation_step` does not return the logits, the module is called on the images for them.
    """

    filling: FillingHook

    def on_after_batch_transfer(self: Any, batch: Any, dataloader_idx: int) -> Any:
        batch = super().on_after_batch_transfer(batch, dataloader_idx)  # type: ignore[misc]
        return self.filling.fill(batch) if self.trainer.training else batch

    def on_validation_batch_end(
        self: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        super().on_validation_batch_end(outputs, batch, batch_idx, dataloader_idx)  # type: ignore[misc]
        if not (isinstance(outputs, Tensor) and outputs.ndim == 2):
            with self.trainer.precision_plugin.forward_context():
                outputs = self(images_of(batch))
        self.filling.observe(batch, outputs)

    def on_validation_epoch_end(self: Any) -> None:
        super().on_validation_epoch_end()  # type: ignore[misc]
        self.log_dict({f"val_{name}": value for name, value in self.filling.report().items()}, sync_dist=True)

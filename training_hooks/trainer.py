"""The hook in the Hugging Face Trainer."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn
from transformers import Trainer
from transformers.trainer_utils import EvalLoopOutput

from training_hooks.hook import FillingHook
from training_hooks.meter import CellMeter


class FillingTrainer(Trainer):
    """A `Trainer` that fills each training batch, adds the hook's losses, and logs the cell figures.

    It takes the Trainer's arguments, and `filling=`. The model must return its mean loss and its logits.
    """

    def __init__(self, *arguments: Any, filling: FillingHook, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.filling = filling
        # The loss is a mean over one batch, so the Trainer must divide it by the accumulation steps.
        self.model_accepts_loss_kwargs = False
        self._meter: CellMeter | None = None

    def compute_loss(
        self, model: nn.Module, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        batch = self.filling.fill(inputs) if model.training else inputs
        arguments = {key: value for key, value in batch.items() if key != "factors"}
        loss, outputs = super().compute_loss(model, arguments, return_outputs=True)
        if model.training:
            loss = loss + self.filling.loss(model, _logits(outputs))
            if self.compute_loss_func is not None:
                # The one case in which the Trainer does not divide.
                loss = loss / self.current_gradient_accumulation_steps
        elif self._meter is not None:
            # This drops the images that were repeated to give each process a whole batch.
            outcomes = self.accelerator.gather_for_metrics(self.filling.outcomes(batch, _logits(outputs)))
            if self.is_world_process_zero():
                self._meter.update(*outcomes)
        return (loss, outputs) if return_outputs else loss

    def evaluation_loop(self, *arguments: Any, **options: Any) -> EvalLoopOutput:
        prefix = options.get("metric_key_prefix", "eval")
        self._meter = meter = CellMeter(self.filling.augmenter)
        output = super().evaluation_loop(*arguments, **options)
        self._meter = None
        figures = {f"{prefix}_{name}": value for name, value in meter.report().items()}
        return output._replace(metrics=(output.metrics or {}) | figures)


def _logits(outputs: Any) -> Tensor:
    return outputs["logits"] if isinstance(outputs, Mapping) else outputs[1]

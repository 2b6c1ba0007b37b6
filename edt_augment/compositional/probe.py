"""A linear model of class and domain scores that trains itself, as batch normalisation keeps its figures."""

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from edt_augment.compositional.energies import cell_loss, cell_totals, class_logits

# Adam's rate for one feature. It shrinks with the root of their number, so that scores move at one pace.
STEP = 0.06
# Keeps a long training from making the scores ever sharper, which would shut the unseen cells out again.
WEIGHT_DECAY = 3.0


class Probe(nn.Module):
    """Scores standardised features by class and by domain.

    It has its own Adam, in buffers, because the user's optimiser is set for a backbone: at a rate that
    fine-tunes one, a new linear layer barely moves. It predicts with a running mean of the trained weights.

    Args:
        values: (domains, V), with a 1 for each of the domain factors' values that a domain has.
    """

    trained: Tensor
    moments: Tensor
    steps: Tensor
    weight: Tensor
    totals: Tensor
    values: Tensor

    def __init__(self, width: int, classes: int, values: Tensor) -> None:
        super().__init__()
        shape = (1 + width, classes + values.shape[1])
        self.register_buffer("trained", values.new_zeros(shape))
        self.register_buffer("moments", values.new_zeros(2, *shape))
        self.register_buffer("steps", values.new_zeros(()))
        self.register_buffer("weight", values.new_zeros(shape))
        self.register_buffer("totals", values.new_zeros(classes, len(values)))
        self.register_buffer("values", values, persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        """(B, classes) logits, to which every cell adds, seen or not."""
        return class_logits(*self._scores(features, self.weight), -self.totals)

    def within(self, features: Tensor, domains: Tensor) -> Tensor:
        """(B, classes) logits for images whose domains are known."""
        return self._scores(features, self.weight)[0] - self.totals.T[domains]

    def learn(
        self,
        features: Tensor,
        labels: Tensor,
        domains: Tensor,
        weights: Tensor,
        prior: Tensor,
        rate: Tensor,
        trust: Tensor,
    ) -> None:
        """Take one step.

        Args:
            weights: (B,) each image's share of the step.
            prior: (classes, domains) the log of each cell's share of training.
            rate: this step's share of the running figures.
            trust: the factor on its gradient.
        """
        totals = cell_totals(*self._scores(features, self.weight), prior, weights)
        self.totals.copy_(torch.logaddexp(self.totals + (-rate).log1p(), totals + rate.log()))
        with torch.enable_grad():
            trained = self.trained.detach().requires_grad_()
            loss = cell_loss(*self._scores(features, trained), prior, labels, domains) @ weights
            (gradient,) = torch.autograd.grad(trust * loss, trained)
        first, second = self.moments
        adam(
            params=[self.trained],
            grads=[gradient],
            exp_avgs=[first],
            exp_avg_sqs=[second],
            max_exp_avg_sqs=[],
            state_steps=[self.steps],
            lr=STEP / len(trained) ** 0.5,
            beta1=0.9,
            beta2=0.999,
            eps=1e-8,
            weight_decay=WEIGHT_DECAY,
            decoupled_weight_decay=True,
            amsgrad=False,
            maximize=False,
            fused=True,
        )
        self.weight.lerp_(self.trained, rate)

    def _scores(self, features: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        """(B, classes) and (B, domains). A domain's score is the sum of its values'."""
        scores, classes = torch.addmm(weight[0], features, weight[1:]), len(self.totals)
        return scores[:, :classes], scores[:, classes:] @ self.values.T

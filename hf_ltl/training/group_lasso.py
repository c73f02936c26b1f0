"""The proximal step of the group lasso on a forecaster's attribute embeddings."""

from typing import Any

from transformers import TrainerCallback

from hf_ltl.forecast.embedding import compute_lasso_step


class GroupLassoCallback(TrainerCallback):
    """Shrinks the attribute embeddings after each optimizer step, so that irrelevant columns have no effect.

    Args:
        case_count: The number of distinct training cases.
    """

    def __init__(self, case_count: int) -> None:
        self.case_count = case_count

    def on_optimizer_step(self, args: Any, state: Any, control: Any, model: Any, optimizer: Any, **_: Any) -> None:
        batch_size = args.train_batch_size * args.gradient_accumulation_steps * args.world_size
        learning_rate = optimizer.param_groups[-1]["lr"] or 0  # The forecaster's groups come last.
        amount = compute_lasso_step(args.attribute_group_lasso, learning_rate, batch_size, self.case_count)
        if model.forecaster and model.feature_extractor.attributes:
            model.forecaster.value_embedding.shrink_rows(amount)
            model.forecaster.value_context.shrink_rows(amount)

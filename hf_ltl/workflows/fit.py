"""Running the trainer on a plan."""

import logging
from pathlib import Path

import numpy as np
from transformers import PrinterCallback

from hf_ltl.decoding.predictor import Predictor
from hf_ltl.errors import InputError
from hf_ltl.manifest import Manifest
from hf_ltl.storage.checkpoints import remove_checkpoints
from hf_ltl.training.trainer import LTLTrainer
from hf_ltl.workflows.callbacks import ProgressBarCallback, SampledComplianceCallback, TolerantEarlyStoppingCallback
from hf_ltl.workflows.plan import Plan
from hf_ltl.workflows.resume import is_checkpoint_in
from hf_ltl.workflows.trackers import Trackers

logger = logging.getLogger(__name__)


def fit_model(plan: Plan, checkpoint: Path | None, progress: bool, trackers: Trackers | None = None) -> Manifest:
    """Train the plan's model and save it immediately, since the evaluations that follow may be interrupted.

    Args:
        plan: The run. Its model is trained in place.
        checkpoint: The checkpoint to resume from, if any.
        progress: Whether to show a progress bar.
        trackers: Keeps the run's experiment trackers open after training.

    Returns:
        The manifest, with the training settings and losses.

    Raises:
        InputError: If the trainer refuses the settings, or training diverges.
    """
    trainer = _create_trainer(plan)
    if trackers:
        trackers.attach(trainer)
    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(ProgressBarCallback(progress))
    if plan.args.load_best_model_at_end:
        tolerance = plan.config.early_stopping_tolerance if trainer.has_time_features else 0
        trainer.add_callback(TolerantEarlyStoppingCallback(plan.config.early_stopping_patience, tolerance))
    if len(plan.rules):
        # Only compliant cases are monitored, so that a violation comes from the model and not from the prefix.
        compliant_indices = np.flatnonzero(plan.rules.holds(plan.mature_validation_log))
        if len(compliant_indices):
            predictor = Predictor(plan.model, plan.rules)
            trainer.add_callback(
                SampledComplianceCallback(trainer, predictor, plan.mature_validation_log.select(compliant_indices))
            )

    trainer.accelerator.wait_for_everyone()  # every rank has finished checking the output directory
    output_directory = Path(plan.args.output_dir)
    if plan.args.should_save and not is_checkpoint_in(checkpoint, output_directory):
        remove_checkpoints(output_directory)
    if checkpoint is not None:
        logger.info("Resuming from %s", checkpoint)
    trainer.train(resume_from_checkpoint=checkpoint)
    trainer.save_model(_internal_call=True)  # an internal call does not push
    trainer.accelerator.wait_for_everyone()  # no rank still reads the best checkpoint
    return trainer.manifest


def _create_trainer(plan: Plan) -> LTLTrainer:
    metric = plan.args.metric_for_best_model
    if metric and metric.removeprefix("eval_") not in ("loss", "cross_entropy"):
        raise InputError(f"metric_for_best_model must be loss or cross_entropy, not {metric!r}")
    try:
        trainer = LTLTrainer(
            plan.model,
            plan.args,
            train_dataset=plan.fit_log,
            eval_dataset=plan.validation_log or None,
            processing_class=plan.model.tokenizer,
            rules=plan.rules,
            manifest=plan.manifest,
            forecaster_config=plan.forecaster_config,
            hazard_config=plan.hazard_config,
            context_dataset=plan.full_log,
        )
        trainer.get_optimizer_cls_and_kwargs(plan.args, plan.model)
        if plan.args.dataloader_drop_last:
            trainer.get_train_dataloader()  # if it has no batch, refuse before the earlier checkpoints are deleted
    except (ValueError, ImportError, RuntimeError) as error:  # such as a flag whose package is not installed
        raise InputError(str(error).strip()) from error
    return trainer

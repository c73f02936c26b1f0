"""`demo`: from a simulated export to a worklist, with a comparison of training with and without the logic loss."""

import logging
import tempfile
from dataclasses import replace
from pathlib import Path

from hf_ltl.decoding.predictor import Predictor
from hf_ltl.evaluation.protocols import Protocol
from hf_ltl.evaluation.scores import score_decoder
from hf_ltl.logic.rules import Rules
from hf_ltl.logs import save_log
from hf_ltl.logs.simulate import CLAIM_RULES, OBLIGATIONS, simulate_claims, simulate_export
from hf_ltl.workflows.fit import fit_model
from hf_ltl.workflows.plan import Plan
from hf_ltl.workflows.predict import Predictions, predict

logger = logging.getLogger(__name__)


def demo(progress: bool = False, steps: int = 250) -> Predictions:
    """Train two LSTMs on a simulated export, and write a worklist. The files stay in a new temporary directory.

    The two models are compared on noise-free cases, under the control-flow rules.

    Args:
        progress: Whether to show progress bars.
        steps: The number of training steps for each model.

    Returns:
        What `hf-ltl demo --json` prints.
    """
    output_directory = Path(tempfile.mkdtemp(prefix="hf-ltl-demo-"))
    model_directory = output_directory / "model"
    rules = Rules([*OBLIGATIONS, *CLAIM_RULES])
    export = simulate_export(1200, noise=0.03)
    clean_traces = simulate_claims(300, seed=1).traces
    save_log(export, output_directory / "export.csv")
    rules.save(output_directory / "rules.ltl")
    comparison = []
    for loss in ("none", "gumbel"):
        logger.info("Training an LSTM %s the logic loss", "without" if loss == "none" else "with")
        plan = Plan(export, model_directory, rules, "lstm", 0, logic_loss=loss, max_steps=steps, save_strategy="no")
        fit_model(plan, None, progress)
        predictor = Predictor(plan.model, Rules(CLAIM_RULES))
        for options in (
            replace(predictor.default_options, decoding="sample", enforce=False),
            predictor.default_options,
        ):
            metrics = score_decoder(predictor.decoder, clean_traces, Protocol(), options).summarize()
            comparison.append({"logic_loss": loss, "decoding": options.decoding, "enforce": options.enforce, **metrics})
    worklist_path = output_directory / "worklist.html"
    result = predict(model_directory, export, worklist_path, what_if=True, show=["org:resource"])
    result |= {"cases": len(export), "rules": list(rules), "comparison": comparison, "page": str(worklist_path)}
    return result

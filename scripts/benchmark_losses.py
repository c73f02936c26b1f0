"""Measure the training time that each logic loss adds.

HF_LTL_DATA=... python scripts/benchmark_losses.py
"""

import tempfile
from itertools import product
from typing import Any

from benchmarking import get_data_path, print_header, print_row, time_call
from transformers import PrinterCallback, set_seed

from hf_ltl import LTLTrainer, LTLTrainingArguments, Rules, activity_tokenizer, load_log, new_model
from hf_ltl.logs import get_traces

LOSSES = ["none", "local", "gumbel"]
LOGS = {"Clean Sepsis": "noisy/sepsis_train_noise00.xes.gz", "40% noise": "noisy/sepsis_train_noise40.xes.gz"}


def create_trainer(output_directory: str, kind: str, log_name: str, **settings: Any) -> LTLTrainer:
    traces = get_traces(load_log(get_data_path(LOGS[log_name])))
    tokenizer = activity_tokenizer(traces)
    args = LTLTrainingArguments(
        output_directory, allow_unseen_activities=True, disable_tqdm=True, save_strategy="no", **settings
    )
    set_seed(0)
    rules = Rules.load(get_data_path("rules/sepsis.decl"))
    model = new_model(kind, tokenizer)
    trainer = LTLTrainer(model, args, train_dataset=traces, processing_class=tokenizer, rules=rules)
    trainer.remove_callback(PrinterCallback)
    return trainer


def main() -> None:
    print_header("Model", "Log, 300 steps", "No logic loss", "Local", "Gumbel")
    for kind, log_name in product(("lstm", "gpt"), LOGS):
        with tempfile.TemporaryDirectory() as output_directory:
            # A warm-up run, to exclude one-time initialization.
            create_trainer(output_directory, kind, log_name, max_steps=5).train()
            trainers = (
                create_trainer(output_directory, kind, log_name, logic_loss=loss, max_steps=300) for loss in LOSSES
            )
            baseline_seconds, *logic_loss_seconds = (time_call(trainer.train)[1] for trainer in trainers)
        cells = [f"{seconds:.1f} s ({seconds / baseline_seconds:.2f}×)" for seconds in logic_loss_seconds]
        print_row(kind.upper(), log_name, f"{baseline_seconds:.1f} s", *cells)


if __name__ == "__main__":
    main()

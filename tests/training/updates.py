"""Two training steps on one batch, for comparing weight updates. Run as a module, it saves each rank's results."""

import sys
from itertools import product
from pathlib import Path

import torch

from hf_ltl import LTLTrainer, LTLTrainingArguments, activity_tokenizer
from hf_ltl.training.launch import close_process_group
from tests.models.tiny import MODEL_KINDS, create_tiny_model, flatten_weights

RULES = ["Response[a, b]", "Not Chain Succession[c, c]", "Absence[d]"]
TOKENIZER = activity_tokenizer(list("abcd"))
BATCHES = {
    "mixed": ["ab", "cacbab", "b", "acca", "aab", "bcbcbab", "cd", "abab"],
    "one_rank_idle": ["ab", "cacbab", "bc", "acb", "d", "dab", "dc", "dabab"],  # the second half violates Absence[d]
}
SCENARIOS = list(product(MODEL_KINDS, ["gumbel", "soft gumbel", "local"], BATCHES))


def create_trainer(output_directory, kind, loss, batch_name, dropout=0.0, **settings):
    """With plain SGD and no clipping, a wrongly scaled gradient is visible in the weights."""
    settings = {
        "logic_loss": loss.split()[-1],
        "straight_through": loss == "gumbel",
        "alpha": 0.6,
        "logic_warmup_steps": 0,
        "prefix_lengths": [1, 2],
        "prefix_share": 1.0,
        "num_rollouts": 4,
        "max_steps": 2,
        "optim": "sgd",
        "learning_rate": 0.1,
        "lr_scheduler_type": "constant",
        "warmup_steps": 0,
        "max_grad_norm": 0,
        "train_sampling_strategy": "sequential",
        "per_device_train_batch_size": 8,
        "save_strategy": "no",
        "disable_tqdm": True,
        "use_cpu": True,
    } | settings
    return LTLTrainer(
        create_tiny_model(kind, TOKENIZER, dropout),
        LTLTrainingArguments(str(output_directory), **settings),
        train_dataset=[list(trace) for trace in BATCHES[batch_name]],
        eval_dataset=[list("cab")],
        processing_class=TOKENIZER,
        rules=RULES,
    )


def compute_update(trainer, checkpoint=None):
    """Train, and return the change in the flattened weights."""
    initial_weights = flatten_weights(trainer.model)
    trainer.train(checkpoint)
    return flatten_weights(trainer.model) - initial_weights


def main(output_directory):
    results = {}
    for scenario in SCENARIOS:
        trainer = create_trainer(output_directory / "unused", *scenario, per_device_train_batch_size=4)
        term_count = trainer.logic_objective.count_terms(
            next(iter(trainer.get_train_dataloader())), trainer._make_step_key()
        )
        results[scenario] = {"update": compute_update(trainer), "term_count": term_count}
    trainer = create_trainer(
        output_directory / "unused", *SCENARIOS[0], per_device_train_batch_size=2, gradient_accumulation_steps=2
    )
    results["accumulated"] = compute_update(trainer)

    settings = {"dropout": 0.3, "per_device_train_batch_size": 2, "max_steps": 5, "optim": "adamw_torch"}
    settings |= {"train_sampling_strategy": "random", "save_total_limit": None}
    results["uninterrupted"] = compute_update(
        create_trainer(output_directory / "run", *SCENARIOS[0], **settings, save_strategy="steps", save_steps=3)
    )
    results["resumed"] = compute_update(
        create_trainer(output_directory / "run", *SCENARIOS[0], **settings), str(output_directory / "run/checkpoint-3")
    )

    results["world_size"] = torch.distributed.get_world_size()
    results["backend"] = torch.distributed.get_backend()
    torch.save(results, output_directory / f"rank-{trainer.args.process_index}.pt")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
    close_process_group()

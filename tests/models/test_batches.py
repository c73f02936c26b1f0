import random

import pytest
import torch

from hf_ltl import activity_tokenizer
from hf_ltl.models.batches import run_batch
from hf_ltl.models.inputs import pad_sequences
from tests.models.tiny import MODEL_KINDS, create_tiny_model

TOKENIZER = activity_tokenizer(list("abcd"))


def create_batch(lengths):
    rng = random.Random(0)
    sequences = [[TOKENIZER.bos_token_id, *rng.choices(range(4, 8), k=length - 1)] for length in lengths]
    return sequences, *pad_sequences(sequences, TOKENIZER.pad_token_id)


def compute_gradient(logits, model):
    gradients = torch.autograd.grad(logits.sin().sum(), list(model.parameters()))
    return torch.cat([gradient.flatten() for gradient in gradients])


def test_padding_is_on_the_right():
    input_ids, attention_mask = pad_sequences([[5], [6, 0, 7]], 0)
    assert input_ids.tolist() == [[5, 0, 0], [6, 0, 7]]
    assert attention_mask.tolist() == [[True, False, False], [True, True, True]]


@pytest.mark.parametrize("kind", MODEL_KINDS)
@pytest.mark.parametrize(
    "lengths",
    [[1], [5, 5, 5], [1, 1, 1, 4], [2, 3, 2, 3, 5], [48, 3, 47, 1], random.Random(0).choices(range(1, 20), k=30)],
)
@pytest.mark.parametrize("long_sequence_length", [3, 512])
def test_a_batch_gives_the_logits_and_gradient_of_each_sequence_alone(monkeypatch, kind, lengths, long_sequence_length):
    monkeypatch.setattr("hf_ltl.models.batches._LONG_SEQUENCE_LENGTH", long_sequence_length)
    model = create_tiny_model(kind, TOKENIZER).double().train()
    sequences, input_ids, attention_mask = create_batch(lengths)
    batched_logits = run_batch(model, input_ids, attention_mask)[0][attention_mask]
    unbatched_logits = torch.cat([model(input_ids=torch.tensor([sequence])).logits[0] for sequence in sequences])
    assert torch.allclose(batched_logits, unbatched_logits, atol=1e-10)
    assert torch.allclose(compute_gradient(batched_logits, model), compute_gradient(unbatched_logits, model), atol=1e-8)


def test_a_gpt_packs_short_sequences_into_one_forward_pass():
    model = create_tiny_model("gpt", TOKENIZER)
    shapes = []
    model.lm_head.register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].shape[:2]))
    run_batch(model, *create_batch([20, *[4] * 10])[1:])
    assert shapes == [(3, 20)]


def test_a_sequence_may_exceed_max_position_embeddings():
    model = create_tiny_model("gpt", TOKENIZER)
    _, input_ids, attention_mask = create_batch([60, 3])
    logits = run_batch(model, input_ids, attention_mask)[0]
    assert logits[attention_mask].isfinite().all()
    assert torch.allclose(logits[0, :48], model(input_ids=input_ids[:1, :48]).logits[0], atol=1e-5)

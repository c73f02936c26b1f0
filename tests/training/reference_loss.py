"""A reference implementation of the Gumbel loss's equations: a fixed horizon, dense matrices, and no cache."""

import numpy as np
import torch

from hf_ltl.generation.selection import sample_gumbel_noise
from hf_ltl.models.modeling_lstm import LSTMForCausalLM
from hf_ltl.prng import fold_in
from hf_ltl.training import soft

ACCEPTANCE_EPSILON = 0.1  # of the straight-through loss


def build_transition_matrices(dfa, activities):
    """Return (num_symbols, num_states, num_states). EOS is the last symbol, and accept and reject the last states."""
    accept = dfa.num_states
    reject = dfa.num_states + 1
    matrices = torch.zeros(len(activities) + 1, reject + 1, reject + 1)
    matrices[:, accept, accept] = matrices[:, reject, reject] = 1
    for state in range(dfa.num_states):
        for symbol, column in enumerate(dfa.get_columns(activities)):
            matrices[symbol, state, dfa.table[state, column]] = 1
        matrices[-1, state, accept if dfa.accepting[state] else reject] = 1
    return matrices


def compute_reference_loss(
    model, vocabulary, matrices, prefixes, keys, horizon, num_rollouts, tau, straight_through=False
):
    """Return each prefix's loss. A transformer encodes the full sequence at every step, and an LSTM keeps its state."""
    matrices = matrices.to(model.dtype)
    embeddings = model.get_input_embeddings().weight
    rows = [prefix for prefix in prefixes for _ in range(num_rollouts)]
    rollout_keys = fold_in(keys[:, None], np.arange(num_rollouts)).ravel()

    max_length = 1 + max(map(len, rows))
    input_ids = torch.tensor(
        [[vocabulary.pad_token_id] * (max_length - 1 - len(row)) + vocabulary.encode(row) for row in rows]
    )
    inputs = embeddings[input_ids]
    mask = input_ids != vocabulary.pad_token_id
    cache = None
    mass = torch.zeros(len(rows), matrices.shape[1], dtype=model.dtype)
    for index, row in enumerate(rows):
        state = 0
        for name in row:
            state = matrices[vocabulary.activities.index(name), state].argmax()
        mass[index, state] = 1

    has_ended = torch.zeros(len(rows), dtype=torch.bool)
    samples = []
    for step in range(horizon):
        if isinstance(model, LSTMForCausalLM):
            output = model(inputs_embeds=inputs[:, -1:] if step else inputs, attention_mask=mask, cache=cache)
            cache = output.cache
        else:
            positions = (mask.cumsum(1) - 1).clamp(min=0)
            output = model(inputs_embeds=inputs, attention_mask=mask, position_ids=positions, use_cache=False)
        log_probs = output.logits[:, -1, vocabulary.output_token_ids].log_softmax(1)
        noise = sample_gumbel_noise(torch.from_numpy(rollout_keys), step, log_probs.shape[1]).to(log_probs)
        sample = ((log_probs + noise) / tau).softmax(1)
        if straight_through:
            sample = torch.eye(sample.shape[1], dtype=sample.dtype)[sample.argmax(1)] + (sample - sample.detach())
            sample = torch.where(has_ended[:, None], torch.eye(sample.shape[1], dtype=sample.dtype)[-1], sample)
            has_ended = sample[:, -1] == 1
        samples.append(sample)
        input_sample = sample.detach() if straight_through else sample
        sample_embeds = (input_sample @ embeddings[vocabulary.output_token_ids])[:, None]
        inputs = sample_embeds if cache else torch.cat([inputs, sample_embeds], dim=1)
        mask = torch.cat([mask, torch.ones_like(mask[:, :1])], dim=1)
    for sample, next_sample in zip(samples, [*samples[1:], None], strict=True):
        # EOS has a gradient only as a substitute for the last event.
        if straight_through and next_sample is not None:
            eos_column = torch.where(next_sample[:, -1:] == 1, sample[:, -1:], sample[:, -1:].detach())
            sample = torch.cat([sample[:, :-1], eos_column], dim=1)
        mass = torch.einsum("ra,rs,ast->rt", sample, mass, matrices)
    if straight_through:  # a rollout that ends at the last step is padded too
        mass = torch.where(has_ended[:, None], mass @ matrices[-1], mass)
        mass = torch.where(mass[:, -2:-1] == 1, mass.detach(), mass)  # an accepted rollout has no gradient
    epsilon = ACCEPTANCE_EPSILON if straight_through else soft.ACCEPTANCE_EPSILON
    return -((mass[:, -2].view(len(prefixes), num_rollouts).mean(1) + epsilon) / (1 + epsilon)).log()

"""The grammar of traces with one token per activity."""

import logging
from collections.abc import Hashable
from itertools import dropwhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hf_ltl.decoding.grammar import FINISHED
from hf_ltl.errors import InputError, suggest_names
from hf_ltl.logic.automata.automaton import Automaton
from hf_ltl.logic.rules import Rules
from hf_ltl.models.tokenizer import Vocabulary, is_subword_tokenizer, supports_activity_lists

logger = logging.getLogger(__name__)


class ActivityGrammar:
    """A `Grammar` whose states are those of the rules' automaton. The prompt is the prefix of the trace.

    Args:
        rules: Control-flow rules.
        tokenizer: A tokenizer with one token per activity.

    Raises:
        InputError: If `tokenizer` is a subword tokenizer, or pads with EOS on the right.
    """

    def __init__(self, rules: Rules, tokenizer: Any) -> None:
        if is_subword_tokenizer(tokenizer):
            raise InputError("tokenizer is a subword tokenizer. Use LTLLogitsProcessor.for_text with it")
        vocabulary = Vocabulary(tokenizer)
        if vocabulary.pad_token_id == vocabulary.eos_token_id and tokenizer.padding_side == "right":
            raise InputError(
                'a prompt that is padded with EOS on the right counts as finished. Set padding_side="left"'
            )
        # This is no error, because a model may be trained on such rules.
        if unseen_activities := rules.find_unseen(vocabulary.activities):
            message = "the rules name %r, which the tokenizer lacks, so it is never generated; the nearest are %s"
            logger.warning(message, unseen_activities[0], suggest_names(unseen_activities[0], vocabulary.activities))
        self.token_ids = list(range(len(tokenizer)))
        self.eos_token_ids = [vocabulary.eos_token_id]
        self._unk_token_id = tokenizer.unk_token_id
        self._supports_activity_lists = supports_activity_lists(tokenizer)
        self._name_by_token = {token: name for name, token in vocabulary.activity_to_id.items()}
        if self._unk_token_id is not None:  # UNK is an event of an activity that no rule names.
            self._name_by_token[self._unk_token_id] = tokenizer.unk_token

        self._automaton = Automaton(rules, vocabulary.activities)
        symbols = self._automaton.encode(list(self._name_by_token.values()))
        self._symbol_by_token = dict(zip(self._name_by_token, symbols, strict=True))

        self._is_output_token = np.isin(self.token_ids, vocabulary.output_token_ids)
        self._choice_by_token = np.full(len(self.token_ids), -1)  # The automaton's last choice, -1, is EOS.
        activity_token_ids = vocabulary.output_token_ids[:-1]
        self._choice_by_token[activity_token_ids] = [self._symbol_by_token[token] for token in activity_token_ids]

    def parse_sequence(self, tokens: list[int], remaining_tokens: int) -> Hashable:
        event_tokens, is_finished = self._extract_event_tokens(tokens)
        if is_finished:
            return FINISHED
        if event_tokens == [self._unk_token_id] and not self._supports_activity_lists:
            raise InputError(
                "the prompt is one unknown activity, which is how this tokenizer reads any text such as 'Order Pay'. "
                "Take the tokenizer from SuffixPipeline.from_pretrained"
            )
        if remaining_tokens == 1 and not event_tokens:
            raise InputError(
                f"max_length={len(tokens) + 1} allows only 1 new token after an empty prefix. "
                f"A trace needs one activity and EOS, so set max_length >= {len(tokens) + 2}"
            )
        return self._automaton.compute_start_state(
            [self._symbol_by_token[token] for token in event_tokens], remaining_tokens - 1
        )

    def get_next_state(self, state: int, token: int) -> int:
        return self._automaton.get_next_state(state, self._symbol_by_token[token])

    def compute_allowed_mask(self, state: int, remaining_tokens: int) -> NDArray[np.bool_]:
        allowed_choices = self._automaton.compute_allowed_mask(np.array([state]), remaining_tokens - 1)
        return allowed_choices.take(self._choice_by_token) & self._is_output_token

    def decode(self, tokens: list[int], remaining_tokens: int) -> list[str] | None:
        event_tokens, is_finished = self._extract_event_tokens(tokens)
        return [self._name_by_token[token] for token in event_tokens] if is_finished and event_tokens else None

    def _extract_event_tokens(self, tokens: list[int]) -> tuple[list[int], bool]:
        """Return the tokens of a sequence's events, and whether it is finished. A leading EOS is padding."""
        tokens = list(dropwhile(self.eos_token_ids.__contains__, tokens))
        eos_token_id = self.eos_token_ids[0]
        eos_index = tokens.index(eos_token_id) if eos_token_id in tokens else None
        return [token for token in tokens[:eos_index] if token in self._name_by_token], eos_index is not None

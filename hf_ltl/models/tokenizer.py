"""A stock fast tokenizer with one token per activity."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

from hf_ltl.errors import InputError
from hf_ltl.logs import get_traces

_SPECIAL_TOKEN_PREFIX = "\x1e"  # a control character, so that an activity may be named "<eos>"
_SEPARATOR = "\x1f"
PAD_TOKEN = f"{_SPECIAL_TOKEN_PREFIX}<pad>"
BOS_TOKEN = f"{_SPECIAL_TOKEN_PREFIX}<bos>"
EOS_TOKEN = f"{_SPECIAL_TOKEN_PREFIX}<eos>"
UNK_TOKEN = f"{_SPECIAL_TOKEN_PREFIX}<unk>"

_DEFAULT_MAX_LENGTH = 128  # for a source without traces


def activity_tokenizer(source: Any, max_length: int | None = None) -> PreTrainedTokenizerFast:
    """Build a tokenizer with one token per activity.

    Args:
        source: An event log, a list of traces or a list of activity names.
        max_length: The `model_max_length`, including BOS and EOS. The default fits twice the longest trace, or is 128
            for a list of names.

    Returns:
        A tokenizer that prepends BOS and pads on the left. Its activity ids are in alphabetical order.

    Raises:
        InputError: If `source` has no activity, or a name is empty, is not a string or contains U+001E or U+001F.
    """
    if isinstance(source, list | tuple | set | str) and all(isinstance(name, str) for name in source):
        names = [source] if isinstance(source, str) else source
        default_max_length = _DEFAULT_MAX_LENGTH
    else:
        traces = get_traces(source)
        names = set().union(*traces)
        default_max_length = 2 * max(map(len, traces), default=0) + 2
    if not names:
        raise InputError("cannot build a tokenizer: source has no activity")
    for name in names:
        if not isinstance(name, str) or not name or _SPECIAL_TOKEN_PREFIX in name or _SEPARATOR in name:
            raise InputError(
                f"{name!r} cannot be an activity: a name must be a non-empty string without U+001E and U+001F"
            )

    tokens = [PAD_TOKEN, BOS_TOKEN, EOS_TOKEN, UNK_TOKEN, *sorted(set(names))]
    token_to_id = {token: token_id for token_id, token in enumerate(tokens)}
    backend_tokenizer = Tokenizer(models.WordLevel(token_to_id, unk_token=UNK_TOKEN))
    backend_tokenizer.pre_tokenizer = _build_pre_tokenizer(set(names))
    backend_tokenizer.decoder = _build_decoder()
    backend_tokenizer.post_processor = processors.TemplateProcessing(
        single=[BOS_TOKEN, "$A"], special_tokens=[(BOS_TOKEN, token_to_id[BOS_TOKEN])]
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=backend_tokenizer,
        pad_token=PAD_TOKEN,
        bos_token=BOS_TOKEN,
        eos_token=EOS_TOKEN,
        unk_token=UNK_TOKEN,
        padding_side="left",
        model_max_length=max_length or default_max_length,
        model_input_names=["input_ids", "attention_mask"],
    )


def _build_pre_tokenizer(names: Iterable[str]) -> Any:
    """Split a delimited list of `names`, such as "Order, Pay". Any other word is one activity, known or unknown."""
    delimiter = r"[\s,;>]"
    sorted_names = sorted(names, key=lambda name: (-len(name), name))  # the longest match has priority
    escaped_names = (re.sub(r"[^\w ]", lambda match: rf"\x{{{ord(match[0]):x}}}", name) for name in sorted_names)
    name_pattern = rf"(?:{'|'.join(escaped_names)})(?={delimiter}|\z)"
    token_pattern = Regex(rf"\A(?!(?>{delimiter}*?{name_pattern})++{delimiter}*\z)[\s\S]+|{name_pattern}")
    return pre_tokenizers.Sequence(
        [pre_tokenizers.Split(_SEPARATOR, "removed"), pre_tokenizers.Split(token_pattern, "removed", invert=True)]
    )


def _build_decoder() -> Any:
    """Write a space before each name, since a `text-generation` pipeline appends the new tokens' text to the prompt."""
    return decoders.Sequence([decoders.Replace(Regex(r"\A"), " "), decoders.Fuse()])


def is_subword_tokenizer(tokenizer: Any) -> bool:
    """Return whether `tokenizer` splits text into parts of words, as that of a pretrained language model does."""
    model = getattr(getattr(tokenizer, "backend_tokenizer", None), "model", None)
    return isinstance(model, models.BPE | models.Unigram | models.WordPiece)


def supports_activity_lists(tokenizer: Any) -> bool:
    """Return whether `tokenizer` splits "Order, Pay". One from model format 1 treats any text as one activity."""
    return not (tokenizer.is_fast and isinstance(tokenizer.backend_tokenizer.pre_tokenizer, pre_tokenizers.Split))


def upgrade_tokenizer(tokenizer: Any) -> Any:
    """Give a tokenizer from an earlier model format the current pre-tokenizer and decoder, in place, and return it."""
    if tokenizer.is_fast and tokenizer.backend_tokenizer.decoder is None:
        tokenizer.backend_tokenizer.decoder = _build_decoder()
    if not supports_activity_lists(tokenizer):
        tokenizer.backend_tokenizer.pre_tokenizer = _build_pre_tokenizer(Vocabulary(tokenizer).activities)
    return tokenizer


class Vocabulary:
    """The activities and special token ids of an activity tokenizer.

    Args:
        tokenizer: A tokenizer in which every token that is not special is an activity.

    Attributes:
        activities: The names in the order of their token ids, which is also the order of an automaton's symbols.
        output_token_ids: The tokens that can be generated: the activities, and then EOS.

    Raises:
        InputError: If `tokenizer` is a subword tokenizer, or lacks a BOS, EOS or PAD token.
    """

    def __init__(self, tokenizer: Any) -> None:
        if is_subword_tokenizer(tokenizer):
            raise InputError(
                "the tokenizer is a subword tokenizer, and this needs one token per activity. Pass "
                "activity_tokenizer(log) and resize the model's embeddings to it, or let `hf-ltl train --model` "
                "convert the pretrained model"
            )
        if None in (tokenizer.bos_token_id, tokenizer.eos_token_id, tokenizer.pad_token_id):
            raise InputError("the tokenizer needs BOS, EOS and PAD tokens; create one with activity_tokenizer")
        added_tokens = tokenizer.added_tokens_decoder.items()  # still includes PAD after `pad_token = eos_token`
        special_ids = {*tokenizer.all_special_ids, *(token_id for token_id, token in added_tokens if token.special)}
        entries = sorted(tokenizer.get_vocab().items(), key=lambda entry: entry[1])
        self.activity_to_id: dict[str, int] = {
            name: token_id for name, token_id in entries if token_id not in special_ids
        }
        self.activities = list(self.activity_to_id)
        self.pad_token_id: int = tokenizer.pad_token_id
        self.bos_token_id: int = tokenizer.bos_token_id
        self.eos_token_id: int = tokenizer.eos_token_id
        self.output_token_ids = [*self.activity_to_id.values(), self.eos_token_id]

    def encode(self, prefix: Sequence[str]) -> list[int]:
        """Return BOS and the token ids of `prefix`. Unknown activities are dropped, since UNK is never trained."""
        return [self.bos_token_id, *(self.activity_to_id[name] for name in prefix if name in self.activity_to_id)]

    def find_unknown_activities(self, names: Iterable[str]) -> list[str]:
        """Return the distinct `names` that are not activities of this vocabulary, in order."""
        return [name for name in dict.fromkeys(names) if name not in self.activity_to_id]

"""Labels, made from tokens alone. No label is anyone's judgement of what a feature means."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from llm_connectome.console import printable
from llm_connectome.schema.activations import Array
from llm_connectome.store.tokens import as_text

TOP_TOKENS = 10
NO_TOKEN = "(no telling token)"
_LABEL_WORDS = 5
_ENOUGH = 0.8
"""Of a feature's activation. A label that covers this much takes no more words."""
_LEAST = 0.08
"""Nor does it take a word with less than this times the share of its first."""
Scored = list[tuple[str, float]]


def feature_tokens(ids: Array, scores: Array, vocabulary: Mapping[int, bytes]) -> Scored:
    pairs = zip(ids.tolist(), scores.tolist(), strict=True)
    return [(as_text(vocabulary[id_]), score) for id_, score in pairs if score > 0]


def pooled(members: Iterable[Scored], weights: Iterable[float]) -> Scored:
    """Tokens by the weighted sum of their scores over a supernode's members."""
    total: Counter[str] = Counter()
    for tokens, weight in zip(members, weights, strict=True):
        total.update({token: weight * score for token, score in tokens})
    return [(token, float(score)) for token, score in total.most_common(TOP_TOKENS)]


def word(token: str) -> str:
    """A token as a label shows it. Tokens that differ only in case or in the space around them are one word."""
    return printable(token.strip() or token.replace(" ", "␣"))[:24]


def label(shares: Scored, top_tokens: Sequence[str], usual: Mapping[str, str]) -> tuple[str, float]:
    """From words in lower case with their shares of the activation, best first. It also gives their summed share.

    A word is spelled as among the top tokens, or else as is `usual`. The first top token, the most telling, is added.
    """
    spelling, chosen = {word(token).casefold(): word(token) for token in reversed(top_tokens)}, dict[str, float]()
    for own, share in shares:
        if len(chosen) == _LABEL_WORDS or sum(chosen.values()) >= _ENOUGH or share < _LEAST * shares[0][1]:
            break
        chosen[own] = share
    for own, share in shares if top_tokens else ():
        if own == word(top_tokens[0]).casefold():
            chosen[own] = share
    words = (spelling.get(own) or usual[own] for own in chosen)
    return " · ".join(filter(None, words)) or NO_TOKEN, min(1, sum(chosen.values()))


def told_apart(labels: Sequence[str], marks: Sequence[Sequence[str]], order: Iterable[int]) -> list[str]:
    """A shared label gains the first of its `marks` that none before it in `order` took, or else two of them."""
    shared, taken, result = Counter(labels), set[str](), list(labels)
    for place in (place for place in order if shared[labels[place]] > 1):
        own = [*marks[place], *(f"{marks[place][0]}, {mark}" for mark in marks[place][1:])]
        choices = (f"{labels[place]} ({mark})" for mark in own)
        result[place] = next((choice for choice in choices if choice not in taken), labels[place])
        taken.add(result[place])
    return result

"""The terms that a feature can be found by, each with how much it says about the feature.

A term is in lower case, after a letter for its kind. The words of a phrase are joined by ␣.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain

import pandas as pd
import pyarrow as pa

from llm_connectome.schema.tables import PROFILES
from llm_connectome.store.run import RunFolder

TOKEN, PROMOTED, EXAMPLE = "t:", "p:", "e:"
JOINER = "␣"
TOP_TOKEN_SCORE, _PROMOTED_SCORE = 0.1, 0.2
"""Over the token's place in its list, from 1. A word that the feature fires on scores its share of the activation."""
_EXAMPLES, _WORD_SCORE = 3, 0.15
"""A phrase scores the share of the strongest examples that have it. A word that is spread over tokens scores less."""
_LETTER, _WORD, _REST_AND_NEXT = map(re.compile, (r"\w", r"\w+", r"(\w*)(?:\W+(\w+))?"))


def token_terms(tokens: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(word for token in tokens for word in token.casefold().split()))


def word_forms(word: str) -> list[str]:
    """The terms that a word matches: itself, and for all but the shortest words its plural or singular."""
    is_long = word.replace(JOINER, "").isalpha() and len(word) > 3
    return [word, word[:-1] if word.endswith("s") else f"{word}s"] if is_long else [word]


def phrases(words: list[str]) -> list[str]:
    """Of two and three words."""
    return [JOINER.join(words[n : n + size]) for size in (2, 3) for n in range(len(words) - size + 1)]


def _around(before: str, token: str, after: str) -> list[str]:
    """The whole word that a token is in, and the phrases that it ends or lies in the middle of."""
    if not (letter := _LETTER.search(token)):
        return []
    head, tail = before[-60:] + token[: letter.end()], token[letter.end() :] + after[:40]
    rest = _REST_AND_NEXT.match(tail)
    assert rest
    words = _WORD.findall((head + rest[1]).casefold())[-3:]
    found = [words[-size:] for size in range(1, len(words) + 1)]
    found += [[*own, rest[2].casefold()] for own in found[:2] if rest[2]]
    return list(map(JOINER.join, found))


def _token_scores(run: RunFolder, layer: int) -> pd.DataFrame:
    """For each feature, `scores` has the terms of what it fires on and promotes."""
    features = run.table(layer, "features", ["index", "supernode", "top_tokens", "promotes"])
    blank, profile = [()] * len(features), PROFILES["features"]
    words = run.table(layer, profile, ["words", "word_shares"]).to_pydict() if run.has_table(layer, profile) else {}
    lists, rows = (features[name].to_pylist() for name in ("top_tokens", "promotes")), []
    for top, promotes, fired, shares in zip(
        *lists, words.get("words", blank), words.get("word_shares", blank), strict=True
    ):
        scores = {TOKEN + term: TOP_TOKEN_SCORE / place for place, term in enumerate(token_terms(top), 1)}
        scores |= {TOKEN + own: share for own, share in zip(fired, shares, strict=True) if " " not in own}
        scores |= {PROMOTED + term: _PROMOTED_SCORE / n for n, term in enumerate(token_terms(promotes or ()), 1)}
        rows.append(scores)
    return features.select(["index", "supernode"]).to_pandas().assign(scores=rows)


def supernode_terms(run: RunFolder, layer: int) -> dict[int, Counter[str]]:
    """Each supernode's score for the words that its members fire on and promote, as a search adds them up."""
    found = defaultdict[int, Counter[str]](Counter)
    for index, members in _token_scores(run, layer).groupby("supernode")["scores"]:
        total, weight = found[int(index)], len(members) ** -0.5
        for term, score in chain.from_iterable(own.items() for own in members):
            total[term[len(TOKEN) :]] += weight * score
    return found


def search_columns(run: RunFolder, layer: int) -> dict[str, pa.Array]:
    """`search_terms` and `search_scores`, row for row with a layer's features."""
    examples, contexts = run.strongest_examples(layer), defaultdict[int, list[list[str]]](list)
    for feature, *text in zip(
        *(examples[name].to_pylist() for name in ("feature", "before", "token", "after")), strict=True
    ):
        if len(contexts[feature]) < _EXAMPLES:
            contexts[feature].append(_around(*text))
    features = _token_scores(run, layer)
    for index, scores in zip(features["index"], rows := features["scores"].tolist(), strict=True):
        seen = Counter(chain.from_iterable(map(set, contexts[index])))
        for term, count in sorted(seen.items()):
            if TOKEN + term not in scores:
                scores[EXAMPLE + term] = count / _EXAMPLES * (1 if JOINER in term else _WORD_SCORE)
    return {
        "search_terms": pa.array(map(list, rows), pa.list_(pa.string()), size=len(rows)),
        "search_scores": pa.array([list(row.values()) for row in rows], pa.list_(pa.float64())),
    }

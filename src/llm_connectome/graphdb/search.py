"""Search for features and supernodes, by what they fire on, what they promote, their examples and the user's notes.

The index splits on white space alone, so that punctuation and common words can be found too. Lucene only finds the
candidates. Its scores depend on the other runs in the database, so the order is our own.
"""

import re
from typing import Any

from llm_connectome.errors import ConnectomeError
from llm_connectome.graphdb.connection import Reader, Row
from llm_connectome.graphdb.queries import Position
from llm_connectome.graphdb.search_terms import (
    EXAMPLE,
    JOINER,
    PROMOTED,
    TOKEN,
    TOP_TOKEN_SCORE,
    phrases,
    token_terms,
    word_forms,
)
from llm_connectome.schema.networks import Label

MAX_WORDS, MAX_CHARACTERS = 10, 200
ORDER = "-score, n.layer, n.index"
_NOTE_SCORE, _ID_SCORE = 1.0, 100.0

# A run that format 1 loaded has only its top tokens, in an index of their own.
_MATCHES = f"""CALL db.index.fulltext.queryNodes($index, $lucene) YIELD node AS f
    WHERE f.run = $run AND f.layer IN $layers
    WITH f, coalesce(f.search_terms, [t IN f.terms | '{TOKEN}' + t]) AS terms
    WITH f, [i IN range(0, size(terms) - 1) WHERE terms[i] =~ $pattern |
        [terms[i], coalesce(f.search_scores[i], {TOP_TOKEN_SCORE} / (i + 1))]]
      + [t IN coalesce(f.note_terms, []) WHERE '{TOKEN}' + t =~ $pattern | ['n:' + t, {_NOTE_SCORE}]] AS matches
    WHERE size(matches) > 0
    WITH f, matches, reduce(sum = 0.0, own IN matches | sum + own[1]) AS score"""
_FOUND: dict[Label, str] = {
    "Feature": f"{_MATCHES} RETURN f AS n, score, {{matches: matches}} AS why",
    "Supernode": f"""{_MATCHES} WITH * ORDER BY score DESC, f.index MATCH (f)-[:IN_SUPERNODE]->(n)
        WITH n, sum(score) / sqrt(n.size) AS score, count(f) AS members, head(collect([f.index, matches])) AS best
        RETURN n, score, {{matches: best[1], best: best[0], members: members}} AS why""",
}


def _spellings(word: str) -> list[tuple[str, str]]:
    """Each way to match a word, in Lucene's syntax and as a Java pattern. Only a word's wildcards stay special."""
    wild = any(map(str.isalnum, word))

    def spell(form: str) -> tuple[str, str]:
        parts = [
            ("?", ".") if wild and char == "?"
            else ("*", f"[^{JOINER}]*") if wild and char == "*" and position == len(form) - 1
            else (char if char.isalnum() else f"\\{char}", f"\\x{{{ord(char):x}}}")
            for position, char in enumerate(form)
        ]  # fmt: skip
        return "".join(part[0] for part in parts), "".join(part[1] for part in parts)

    return list(map(spell, word_forms(word)))


def _terms(text: str, is_searchable: bool) -> dict[str, Any]:
    """Words in double quotes count only as their phrase."""
    loose = token_terms([re.sub(r'"\w[^"]*\s[^"]*"', " ", text)])
    words = [*loose, *phrases(re.findall(r"\w[\w?]*", text.casefold()))]
    forms = [form for word in words for form in _spellings(word)]
    kinds = ["", *(kind.replace(":", "\\:") for kind in (TOKEN, PROMOTED, EXAMPLE) if is_searchable)]
    return {
        "index": "feature_search" if is_searchable else "feature_words",
        "lucene": " ".join(kind + form for form, _ in forms for kind in kinds) or "\\ ",
        "pattern": f".:(?:{'|'.join(pattern for _, pattern in forms)})",
    }


def matching(label: Label, text: str, is_searchable: bool) -> tuple[str, dict[str, Any]]:
    """Cypher that binds each hit `n`, its `score` and `why`, and its parameters. It must start its query.

    It also needs $run and $layers. `is_searchable` is whether the run has its search terms.
    """
    if not 0 < len(text.split()) <= MAX_WORDS or len(text) > MAX_CHARACTERS:
        raise ConnectomeError(f"Search for 1 to {MAX_WORDS} words, in at most {MAX_CHARACTERS} characters.")
    ids = {(int(a), int(b)) for a, b in re.findall(r"(?<![\w/])([0-9]{1,4})/([0-9]{1,9})(?![\w/])", text)}
    # Cypher 25 deprecates queryNodes for SEARCH, which the older supported servers lack.
    query = f"""CYPHER 5 CALL () {{
    {_FOUND[label]}
  UNION ALL
    UNWIND $ids AS id MATCH (n:{label} {{run: $run, layer: id[0], index: id[1]}}) WHERE n.layer IN $layers
    RETURN n, {_ID_SCORE} AS score, {{matches: []}} AS why
}}
WITH n, round(max(score), 6) AS score, last(collect(why)) AS why"""
    return query, {"ids": sorted(map(list, ids)), **_terms(text, is_searchable)}


def search(database: Reader, label: Label, text: str, is_searchable: bool, **page: Any) -> list[tuple[Position, Row]]:
    """By falling `score`, and each with its `reason`. `page` has `run`, `layers`, `after` and `limit`."""
    query, parameters = matching(label, text, is_searchable)
    query += f"""
        WITH *, [{ORDER}] AS position WHERE $after IS NULL OR position > $after
        WITH * ORDER BY position LIMIT $limit
        RETURN collect([position, n {{.*, score: score, why: why, search_terms: null, search_scores: null}}]) AS rows"""
    (found,) = database.rows(query, **page, **parameters)
    return [(position, row | {"reason": reason(row)}) for position, row in found["rows"]]


def reason(hit: Row) -> str:
    """In words, from a node's properties and its `why`."""
    return _reason(hit, **hit["why"])


def _reason(node: Row, matches: list[tuple[str, float]], best: int | None = None, members: int = 0) -> str:
    if not matches:
        return "has that id"
    by_kind: dict[str, list[str]] = {}
    for term, _ in sorted(matches, key=lambda match: -match[1]):
        by_kind.setdefault(term[:2], []).append(f"“{term[2:].replace(JOINER, ' ')}”")
    verbs = {TOKEN: "fires on", PROMOTED: "promotes", EXAMPLE: "has examples with", "n:": "has a note with"}
    reason = "; ".join(
        f"{verbs[kind]} {', '.join(terms[:3])}{', …' * (len(terms) > 3)}" for kind, terms in by_kind.items()
    )
    return reason if best is None else f"{members} of {node['size']} members match, and {node['layer']}/{best} {reason}"

"""What the docs show is run against a real database."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]
FOR_THE_TINY_RUN = {"demo": "tiny", "exception": "star", "edges >= 5": "edges >= 1", "first: 1)": "first: 20)"}
FOR_THE_TINY_RUN |= {"count >= 20": "count >= 5", "[a-z]{3}.*": ".*"}


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text()
    for demo, tiny in FOR_THE_TINY_RUN.items():
        text = text.replace(demo, tiny)
    found = re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)
    assert found, f"{page} shows no {language}."
    return found


def has_data(value):
    """Whether no list in an answer is empty in every row."""
    if isinstance(value, list):
        rows = [row for row in value if isinstance(row, dict)]
        return bool(value) and all(any(has_data(row[key]) for row in rows) for key in (rows[0] if rows else ()))
    return all(map(has_data, value.values())) if isinstance(value, dict) else value is not None


@pytest.mark.parametrize("query", blocks("cypher.md", "cypher"), ids=lambda query: query[:40])
def test_the_cookbook(db, query):
    found = db.cypher(query)
    assert len(found)
    assert not found.isna().all().any()  # A misspelled property is null in every row.


@pytest.mark.parametrize("query", blocks("graphql.md", "graphql"), ids=lambda query: query[:40])
def test_the_graphql_examples(db, query):
    assert has_data(db.graphql(query))
    assert not has_data({"hubs": {"items": []}})


@pytest.mark.parametrize("name", ["tour", "following-a-concept", "one-sentence"])
def test_the_notebooks(loaded, monkeypatch, name):
    monkeypatch.setenv("CONNECTOME_RUN", "tiny")
    monkeypatch.setenv("CONNECTOME_CONCEPT", "star planet")
    monkeypatch.setenv("CONNECTOME_TEXT", "the star of the planet and the comet")
    notebook = NotebookClient(nbformat.read(ROOT / f"examples/{name}.ipynb", 4), timeout=200).execute()
    kinds = [kind for cell in notebook.cells for output in cell.get("outputs", []) for kind in output.get("data", {})]
    assert {"image/png", "text/html"} <= set(kinds)


def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            headings = re.findall("^#+ (.*)", target.read_text(), re.M) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", own.lower()).replace(" ", "-") for own in headings], page.name

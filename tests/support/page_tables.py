"""The tables of a page of the explorer, and the rows of the code that each shows."""

from llm_connectome.console import printable
from llm_connectome.web.templates import cell

TABLES = """sections => sections.filter(own => own.querySelector("table")).map(own => ({
    name: own.id,
    columns: [...own.querySelectorAll("th")].map(cell => cell.textContent),
    rows: [...own.querySelectorAll("tbody tr")].map(row => [...row.cells].map(cell => cell.textContent)),
    cypher: own.querySelector(".cypher")?.textContent,
    python: own.querySelector(".python").textContent,
}))"""
WORKED_OUT = {"state", "next step", "reason", "path"}


def tables_of(page):
    return page.locator(".listing").evaluate_all(TABLES)


def assert_shows(table, rows, worked_out=None):
    """Columns that the page words for itself are left out."""
    own = [n for n, name in enumerate(table["columns"]) if name not in {*WORKED_OUT, worked_out}]
    shown = [[row[n] for n in own] for row in table["rows"]]
    assert shown == [[printable(cell(row[table["columns"][n]]).replace("\n", "⏎")) for n in own] for row in rows], table


def rows_of_python(code):
    *lines, last = code.splitlines()
    exec("\n".join(lines), names := {})
    with names["db"]:
        frame = eval(last, names)
    return frame.astype(object).where(frame.notna(), None).to_dict("records")

"""The explorer in headless Chromium, with no network."""

import csv
import io
from urllib.parse import urlencode
from xml.etree import ElementTree

import httpx
import pytest
from playwright.sync_api import expect

from llm_connectome.graphdb.connection import Database
from llm_connectome.store.files import file_hash
from llm_connectome.store.home import Home
from tests.support.browser import HOSTILE, serious_faults
from tests.support.page_tables import assert_shows, rows_of_python, tables_of
from tests.support.proxy import Proxy
from tests.support.served import serving


@pytest.fixture
def pages(db):
    """An address of each kind."""

    def edge(relationship):
        query = "RETURN [a.layer, a.index, b.layer, b.index] ORDER BY e.share DESC LIMIT 1"
        return "/".join(map(str, db.cypher(f"MATCH (a {{run: 'tiny'}})-[e:{relationship}]->(b) {query}").iloc[0, 0]))

    feature = db.cypher(
        """MATCH (f:Feature {run: 'tiny', layer: 1}) WHERE (f)-[:DRIVES]->()
        RETURN f.index ORDER BY f.degree DESC, f.index LIMIT 1"""
    ).iloc[0, 0]
    own = ["", "/layers/1", "/search?q=star", f"/features/1/{feature}", "/supernodes/1/0", "/trace"]
    own += [f"/edges/drives/{edge('DRIVES')}", f"/edges/relays/{edge('RELAYS_TO')}"]
    own += [end.format(*edge("RELAYS_TO").split("/")) for end in ("/features/{0}/{1}", "/features/{2}/{3}")]
    own += [f"/edges/projection/{edge('PROJECTS_TO')}", "/paths?from=0&to=2", f"/paths?from=1/{feature}&to=2&sign=any"]
    return ["/", "/graphql", *(f"/runs/tiny{path}" for path in own)]


def test_every_table_has_the_rows_of_its_cypher_and_of_its_python(url, pages, tab):
    page, seen = tab(url), set()
    with Database() as database:
        for path in pages:
            page.goto(url + path)
            for table in tables_of(page):
                seen.add(name := table["name"])
                column = table["columns"][0 if name == "paths" else 1]
                changed = {f"{name}.sort": f"-{column}", f"{name}.page": 2 if len(table["rows"]) == 10 else 1}
                page.goto(str(httpx.URL(url + path).copy_merge_params(changed)))
                for state in table, *(own for own in tables_of(page) if own["name"] == name):
                    assert_shows(state, database.rows(state["cypher"]))
                    assert_shows(state, rows_of_python(state["python"]))
    assert seen == {
        *("runs", "edges", "layers", "supernodes", "hubs", "features", "members", "pairs", "paths"),
        *("drivers", "driven", "brought", "carried", "neighbours"),
    }


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (375, "dark")])
def test_every_page_fits_is_accessible_and_changes_nothing(url, pages, tab, width, scheme):
    def files():
        return {path: file_hash(path) for path in Home().runs.rglob("*") if path.is_file()}

    before, page = files(), tab(url, width, color_scheme=scheme)
    for path in pages:
        assert page.goto(url + path).status == 200, path
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path
        assert serious_faults(page) == [], path
    assert files() == before


def test_from_a_word_to_its_circuit_by_keyboard_alone_and_back(url, tab):
    def press_on(selector):
        for _ in range(200):
            page.keyboard.press("Tab")
            if page.evaluate("own => document.activeElement.matches(own)", selector):
                return
        pytest.fail(f"Tab never reaches {selector}")

    def follow(selector, text=""):
        press_on(selector)
        page.keyboard.type(text)
        with page.expect_navigation():
            page.keyboard.press("Enter")

    page = tab(url)
    follow("a[href='/runs/tiny']")
    follow("input[name=q]", "star")
    follow("#features .label a")
    expect(page.locator("#circuit .chosen")).to_have_count(1)
    label = page.inner_text("h1")
    follow("#circuit a.box")
    assert page.inner_text("h1") != label
    page.go_back()
    assert page.inner_text("h1") == tab(page.url).inner_text("h1") == label


def test_tables_and_pictures_download(url, db, tab):
    page = tab(f"{url}/runs/tiny/layers/1")
    page.click("#hubs th >> text=count")
    with page.expect_download() as download:
        page.click("#hubs >> text=Download CSV")
    rows = list(csv.DictReader(io.StringIO(download.value.path().read_text("utf-8"))))
    expected = db.hubs("tiny", 1).sort_values("count", ascending=False, kind="stable")
    assert [int(row["index"]) for row in rows] == expected["index"].tolist()
    page.goto(f"{url}/runs/tiny")
    with page.expect_download() as download:
        page.click("text=Save as SVG")
    boxes = ElementTree.parse(download.value.path()).findall(".//{http://www.w3.org/2000/svg}a")
    assert len(boxes) == page.locator(".box").count() > 3


def test_the_console_runs_its_example(url, tab):
    page = tab(f"{url}/graphql")
    page.click("button >> text=Run")
    expect(page.locator("#answer")).to_contain_text('"name": "tiny"')


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("/runs/nobody", "no run named"),
        ("/runs/tiny/features/9/0", "layer"),
        ("/runs/tiny/features/1/99999", "no feature 99999"),
        (f"/runs/tiny/features/1/{10**30}", "cannot be shown"),
        ("/runs/tiny/edges/drives/1/0/0/0", "cannot be shown"),
        ("/runs/tiny/edges/other/0/0/1/0", "no edges between layers"),
        ("/runs/tiny?edges.sort=share;DELETE", "sorts by"),
        ("/runs/tiny?edges.page=0", "a number from 1"),
        ("/runs/tiny/paths?from=x", "Write a feature as"),
        ("/runs/tiny/paths?from=1&to=1", "different"),
        ("/runs/tiny/trace?text=" + "star+" * 5000, "at most"),
        ("/nothing", "no page"),
    ],
    ids=range(12),
)
def test_a_wrong_address_gets_a_page_that_says_why(url, path, message):
    response = httpx.get(url + path)
    assert (response.status_code < 500, message in response.text) == (True, True), response.text[-600:]


def test_an_outage_of_the_database_and_its_end(loaded, neo4j, tab, monkeypatch):
    with Proxy(neo4j["CONNECTOME_NEO4J_URI"]) as proxy:
        monkeypatch.setenv("CONNECTOME_NEO4J_URI", proxy.uri)
        with Database() as database, serving(database) as url:
            page = tab(f"{url}/runs/tiny")
            proxy.cuts += [b""] * 1000
            assert page.reload().status == 503
            expect(page.locator("h1")).to_have_text("The database does not answer")
            proxy.cuts.clear()
            page.reload()
            expect(page.locator("h1")).to_have_text("tiny")
        proxy.shutdown()


def test_a_browser_signs_in_once(loaded, tab, monkeypatch):
    monkeypatch.setenv("CONNECTOME_API_TOKEN", token := "a-token-of-some-length")
    with Database() as database, serving(database) as url:
        assert "tiny" not in tab(url, http_credentials={"username": "me", "password": "wrong"}).content()
        page = tab(url.replace("//", f"//me:{token}@"))
        page.goto(f"{url}/runs/tiny/supernodes/1/0")
        expect(page.locator("#members")).to_be_visible()


def test_tokens_notes_and_searches_stay_text(tiny, database, connectome, tab):
    connectome("ingest", "odd", *tiny.arguments)
    database.write(
        """MATCH (n:Feature|Supernode|Example {run: 'odd'})
        SET n.label = '=' + $text, n.top_tokens = [$text], n.promotes = [$text], n.notes = [$text], n.token = $text
        REMOVE n.number""",
        text=HOSTILE,
    )
    with serving(database) as url:
        page = tab(f"{url}/runs/odd/supernodes/1/0")
        assert page.inner_text("h1") == f"={HOSTILE}"
        assert f"'={HOSTILE}" in httpx.get(f"{page.url}?csv=members").text
        assert "<img" not in httpx.get(f"{page.url}?svg=circuit").text
        page.click("#members .label a")
        for place in ".notice", "#examples mark", ".token", "#circuit title":
            assert HOSTILE.replace(" ", "␣" if place == ".token" else " ") in page.locator(place).first.text_content()
        for text in HOSTILE, "\\u0022}) DELETE n //", "$run \\ '":
            page.goto(f"{url}/runs/odd/search?{urlencode({'q': f'star {text}'})}")
            assert (text in page.inner_text("h1"), page.locator("img").count()) == (True, 0)
            assert_shows(table := tables_of(page)[0], database.rows(table["cypher"]))

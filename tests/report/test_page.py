"""The page in headless Chromium, with no network."""

import httpx
import pytest
from playwright.sync_api import expect

from llm_connectome import connect
from llm_connectome.graphdb.connection import Database
from llm_connectome.store.home import Home
from tests.support.browser import HOSTILE, serious_faults
from tests.support.served import serving


@pytest.fixture
def visit(browser):
    faults = []

    def open_page(file, width=1280):
        page = browser.new_context(offline=True, viewport={"width": width, "height": 800}).new_page()
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", faults.append)
        page.on(
            "request", lambda request: request.url.startswith(("data:", "file:", "blob:")) or faults.append(request.url)
        )
        page.goto(file.as_uri())
        expect(page.locator(".node").first).to_be_visible()
        return page

    yield open_page
    assert faults == []


@pytest.mark.parametrize("width", [1280, 360])
def test_searching_and_choosing_a_supernode(connectome, study, visit, database, width):
    page = visit(study / "all.html", width)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length == document.images.length")
    assert page.locator("img").count() > 50
    page.fill("#search", "Stars")
    found = page.locator(".node.found").first
    found.hover()
    expect(page.locator("#tip")).to_contain_text("star")
    chosen = found.get_attribute("value")
    found.dblclick()
    expect(page.locator(".node.chosen")).to_have_attribute("value", chosen)
    expect(page.locator("#details h3").first).to_be_in_viewport()
    assert page.locator(".node.lit").count() > 1
    assert page.locator("path.lit").count() > 1
    assert serious_faults(page) == []
    page.reload()
    expect(page.locator(".node.chosen")).to_have_attribute("value", chosen)
    page.locator(".links button").first.click()
    page.go_back()
    expect(page.locator(".node.chosen")).to_have_attribute("value", chosen)
    connectome("load", "whole")
    members = database.rows(
        "MATCH (:Feature {run: 'whole', layer: $layer, supernode: $index})-[:FIRES_ON]->(e) RETURN e.token AS token",
        **dict(zip(("layer", "index"), map(int, chosen.split("/")), strict=True)),
    )
    assert page.locator("#details mark").first.text_content() in {
        row["token"].replace("\x1b", "\\x1b") for row in members
    }
    page.select_option("#run", "single")
    expect(page.locator(".heading")).to_have_count(1)


@pytest.mark.parametrize("measure", ["share", "lift", "mass"])
def test_each_list_of_the_map_is_that_of_its_cypher(connectome, study, visit, database, measure):
    connectome("load", "whole")
    page, full = visit(study / "all.html"), 0
    page.select_option("#measure", measure)
    for node in page.locator(".node").evaluate_all("nodes => nodes.map(own => own.value)"):
        page.evaluate("id => [...document.querySelectorAll('.node')].find(own => own.value == id)?.click()", node)
        for links in page.locator(".links").all():
            rows, shown = database.rows(links.locator("pre").text_content()), links.locator("button").all_inner_texts()
            assert [text.split()[0] for text in shown] == ["{}/{}".format(*row.values()) for row in rows]
            values = [float(text.rpartition(f"{measure} ")[2].partition(",")[0]) for text in shown]
            assert values == pytest.approx([row[measure] for row in rows], rel=0.01)
            full += len(rows) == 4
    assert full


def test_the_map_finds_what_the_database_finds(connectome, study, visit, database):
    connectome("load", "whole")
    page = visit(study / "all.html")
    page.fill("#search", "stars")
    with connect() as db:
        hits = db.search("whole", "stars", supernodes=True, limit=None)
    found = page.locator(".node.found").evaluate_all("nodes => nodes.map(own => own.value)")
    ids = [f"{layer}/{index}" for layer, index in zip(hits["layer"], hits["index"], strict=True)]
    assert set(ids[:3]) <= set(found) <= set(ids)


def test_tokens_stay_text(connectome, study, home, visit, tmp_path):
    run = home.open("single")
    supernodes, examples = (run.table(1, name).to_pandas() for name in ("supernodes", "examples"))
    run.write_table(1, "supernodes", "", supernodes.assign(label=HOSTILE, top_tokens=[[HOSTILE]] * len(supernodes)))
    run.write_table(1, "supernode_profiles", "", supernodes.assign(label=HOSTILE))
    run.write_table(1, "examples", "", examples.assign(before=HOSTILE, token=HOSTILE))
    run.manifest.settings = run.manifest.settings.model_copy(update={"model": HOSTILE})
    run.save()
    connectome(
        "report", "single", "--stored", "-o", tmp_path / "a.html", "--figures", tmp_path / "f", "--format", "svg"
    )
    page = visit(tmp_path / "a.html")
    page.fill("#search", HOSTILE)
    assert page.locator(".node.found").count() == 0
    page.locator(".node").first.click()
    for place in ".node.chosen", "#details mark", "#details .token", "#settings-section":
        expect(page.locator(place).first).to_contain_text(HOSTILE)
    assert page.locator("img[src=x]").count() == 0
    assert "</script>" not in (tmp_path / "f/supernode_map.svg").read_text()


def test_serve_shows_the_same_page(connectome, study, database, tmp_path, monkeypatch):
    connectome("load", "single")
    connectome("report", "single", "-o", tmp_path / "a.html")
    monkeypatch.setenv("CONNECTOME_API_TOKEN", token := "0123456789abcdef")
    with (
        Database() as served,
        serving(served) as url,
        httpx.Client(base_url=url, auth=("", token), timeout=120) as http,
    ):
        assert 'href="/report/single"' in http.get("/report").text
        assert http.get("/report/single").text == (tmp_path / "a.html").read_text()
        assert http.get("/report/single", auth=("", "wrong")).status_code == 401
        assert http.post("/graphql", json={"query": "{ runs { name } }"}).status_code == 401
        assert "no run named" in http.get("/report/%3Cb%3E").text
        Home().delete("single")
        assert "needs its folder" in http.get("/report/single").text

"""Traces in the explorer, which run in a process of their own."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
from playwright.sync_api import expect

from llm_connectome import Run
from llm_connectome.graphdb.connection import Database
from llm_connectome.store.home import Home
from llm_connectome.web import trace_worker
from tests.support.browser import HOSTILE, serious_faults
from tests.support.served import serving
from tests.web.test_explorer import assert_shows, rows_of_python, tables_of

TEXT = "France Paris the wine of 1914 year and the star"


def test_type_a_sentence_open_a_node_and_switch_it_off(url, tab):
    page = tab(f"{url}/runs/tiny/trace")
    page.fill("input[name=text]", TEXT)
    page.click("button >> text=Trace")
    page.locator("#graph a.box:not(.plain)").first.click()
    group = page.inner_text("#node h2").partition(":")[0]
    page.click("#node .button")
    expect(page.locator("#graph .off")).to_have_count(1)
    tables = {table["name"]: table for table in tables_of(tab(page.url))}
    assert set(tables) == {"changed", "inputs", "outputs", "members", "predictions", "groups"}
    assert_shows(tables["changed"], Run.open("tiny").intervene(TEXT, {group: 0}).predictions[:10].to_dict("records"))
    for name, table in tables.items():
        worked_out = "switch" if name == "groups" else "label" if name in ("inputs", "outputs") else None
        assert_shows(table, rows_of_python(table["python"]), worked_out)
    assert serious_faults(page) == []
    page.fill("input[name=text]", HOSTILE)
    page.click("button >> text=Trace")
    assert (page.input_value("input[name=text]"), page.locator("img").count()) == (HOSTILE, 0)


def stuck(_asked):
    time.sleep(600)


def test_the_queue_and_the_time_are_bounded_and_other_pages_answer(loaded, monkeypatch):
    for name, value in {"QUEUE": 2, "SECONDS": 3, "_work": stuck}.items():
        monkeypatch.setattr(trace_worker, name, value)
    with Database() as database, serving(database) as url, ThreadPoolExecutor(4) as pool:
        asked = [pool.submit(httpx.get, f"{url}/runs/tiny/trace?text={n}", timeout=120) for n in range(4)]
        while sum(own.done() for own in asked) < 2:
            time.sleep(0.01)
        assert httpx.get(f"{url}/runs/tiny", timeout=120).status_code == 200
        pages = [own.result().text for own in asked]
    assert [sum(text in page for page in pages) for text in ("are waiting already", "its time limit")] == [2, 2]


def test_it_says_when_the_folder_or_the_model_is_not_at_hand(loaded, tmp_path, monkeypatch):
    monkeypatch.setenv("CONNECTOME_HOME", str(tmp_path))
    with Database() as database, serving(database) as url:
        assert "does not have the folder" in httpx.get(f"{url}/runs/tiny/trace").text
        shutil.copytree(loaded.path, Home().folder("tiny"))
        copy = Home().open("tiny")
        copy.manifest.settings = copy.manifest.settings.model_copy(update={"model": str(tmp_path / "gone")})
        copy.save()
        assert "is not at hand" in httpx.get(f"{url}/runs/tiny/trace?text=star", timeout=120).text

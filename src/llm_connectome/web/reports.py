"""Each served run's report, from its folder on this machine."""

from html import escape

from cachetools import LRUCache

from llm_connectome.errors import ConnectomeError
from llm_connectome.graphdb.connection import Database
from llm_connectome.graphdb.runs import all_runs, complete_run
from llm_connectome.store.files import value_hash
from llm_connectome.store.home import Home


class Reports:
    """A page is kept until its run changes. Nothing is analysed: the server only reads. Ask for one at a time."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._pages: LRUCache[str, str] = LRUCache(8)

    def index(self) -> str:
        names = [escape(run["name"]) for run in all_runs(self._database) if run["status"] == "complete"]
        items = "".join(f'<li><a href="/report/{name}">{name}</a></li>' for name in names)
        return f"<!doctype html><title>Reports</title><h1>Reports</h1><ul>{items or 'No run is loaded.'}</ul>"

    def page(self, name: str) -> str:
        from llm_connectome.report.page import render
        from llm_connectome.report.runs import RunResults

        served, folder = complete_run(self._database, name), Home(self._database.environment.home).find(name)
        if folder is None or folder.manifest.id != served["id"]:
            raise ConnectomeError(f"The report of run {name} needs its folder, which this server does not have.")
        key = value_hash(name, folder.manifest.model_dump(mode="json", include={"id", "files"}))
        if key not in self._pages:
            self._pages[key] = render([RunResults(folder)])
        return self._pages[key]

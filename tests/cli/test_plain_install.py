"""The commands of `pip install .`, in processes that can import only what that installs."""

import ast
import os
import re
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import httpx
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from llm_connectome import Run
from tests.support.tiny import make_model

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
_SITECUSTOMIZE = """
from importlib.machinery import PathFinder
find_spec = PathFinder.find_spec
PathFinder.find_spec = lambda name, *arguments: None if name in {blocked!r} else find_spec(name, *arguments)
"""


def resolve_distributions(requirements):
    """Return the names of the distributions that installing `requirements` brings in."""
    pending, visited = [Requirement(text) for text in requirements], set()
    while pending:
        requirement = pending.pop()
        for extra in "", *requirement.extras:
            if (key := (canonicalize_name(requirement.name), extra)) not in visited:
                visited.add(key)
                children = map(Requirement, requires(requirement.name) or [])
                pending += [child for child in children if not child.marker or child.marker.evaluate({"extra": extra})]
    return {name for name, _ in visited}


@pytest.fixture(scope="module")
def blocker_directory(tmp_path_factory):
    """A directory whose sitecustomize blocks every package that a plain install lacks, in worker processes too."""
    installed = resolve_distributions(PROJECT["dependencies"]) | {PROJECT["name"]}
    packages = packages_distributions().items()
    blocked = [package for package, names in packages if installed.isdisjoint(map(canonicalize_name, names))]
    assert {"torch", "transformers", "sklearn", "networkx", "ray"} <= set(blocked)
    directory = tmp_path_factory.mktemp("blocker")
    (directory / "sitecustomize.py").write_text(_SITECUSTOMIZE.format(blocked=blocked))
    return directory


@pytest.fixture
def start_python(blocker_directory, tmp_path):
    def start(*arguments):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": tmp_path}
        environment = os.environ | {"PYTHONPATH": str(blocker_directory)}
        return subprocess.Popen([sys.executable, *map(str, arguments)], env=environment, **options)

    return start


@pytest.fixture
def run_python(start_python):
    def run(*arguments, expected_status=0):
        process = start_python(*arguments)
        stdout, stderr = process.communicate()
        assert process.returncode == expected_status, stderr
        return stderr if expected_status else stdout

    return run


def test_a_copied_run_is_loaded_analysed_and_served(loaded, database, start_python, run_python, tmp_path, monkeypatch):
    monkeypatch.setenv("CONNECTOME_HOME", str(tmp_path / "home"))
    shutil.copytree(loaded.path, tmp_path / "copy")

    def run_command(*arguments):
        return run_python("-m", "llm_connectome", *arguments)

    assert "is loaded" in run_command("load", "copy", "--name", "plain")
    assert "complete" in run_command("cypher", "MATCH (r:Run {name: 'plain'}) RETURN r.status")
    assert "modularity" in run_command("analyze", "plain", "--all", "--layers", 1, "--nulls", 2, "--workers", 2)
    assert "plain" in run_command("report", "plain", "--stored")
    assert "data:image/" in (tmp_path / "report.html").read_text()
    run_command("export", "plain", "-o", "edges.csv", "--layers", 1)
    options = "--only", "topology", "--nulls", 2, "--workers", 1
    assert "clustering" in run_command("analyze", "--edges", "edges.csv", *options)
    script = """
from llm_connectome import Run, coactivation_edges, connect
db = connect()
db.draw(db.to_igraph("plain", layer=1, supernode=0)).save("graph.html")
print(len(db.search("plain", "star")) > 0, len(coactivation_edges(Run.open("plain").activations(1), 0.1)) > 0)
"""
    assert run_python("-c", script) == "True True\n"

    with start_python("-m", "llm_connectome", "serve", "--port", 0) as server:
        try:
            url = re.search(r"http://\S+/", server.stderr.readline())[0]
            for path in "runs/plain", "runs/plain/search?q=star", "report/plain":
                assert httpx.get(url + path, timeout=120).status_code == 200
            assert "extra, and torch is not installed" in httpx.get(f"{url}runs/plain/trace?text=a", timeout=120).text
        finally:
            server.terminate()


@pytest.mark.parametrize(
    "arguments",
    [
        ["demo"],
        ["ingest", "new", "--model", "org/model", "--transcoders", "org/dictionary", "--corpus", "text"],
        ["train", "output", "--model", "org/model", "--corpus", "text"],
        ["lesion", "tiny"],
        ["trace", "tiny", "the star"],
        ["trace", "tiny", "the star", "--set", "1/3=0"],
        ["control", "tiny"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_a_command_that_needs_a_model_names_the_extra_in_one_line(loaded, run_python, arguments):
    assert run_python("-m", "llm_connectome", *arguments, expected_status=1) == (
        f"Error: {arguments[0]} needs the `models` extra, and torch is not installed. "
        "Run `pip install 'llm-connectome[models]'`.\n"
    )


def test_compare_needs_the_extra_only_where_it_must_run_the_models(tiny, home, run_python, tmp_path):
    make_model("gpt_neox", tmp_path / "model", seed=1)
    Run.ingest("first", **tiny.options, layers=[0], load=False)
    second = Run.ingest("second", **tiny.options | {"model": tmp_path / "model"}, layers=[0], max_fvu=99, load=False)
    command = "-m", "llm_connectome", "compare", "first", "second", "--no-load"
    assert "that both runs ingested" in run_python(*command)
    shutil.rmtree(second.path / "activations")
    assert "needs the `models` extra" in run_python(*command, expected_status=1)


def test_every_imported_package_is_declared():
    extras = PROJECT["optional-dependencies"]
    requirements = map(Requirement, [*PROJECT["dependencies"], *extras["models"], *extras["ray"]])
    declared = {canonicalize_name(requirement.name) for requirement in requirements}
    imported = set()
    for node in (node for file in ROOT.glob("src/**/*.py") for node in ast.walk(ast.parse(file.read_text()))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            modules = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
            imported |= {module.partition(".")[0] for module in modules}
    # torch installs the Triton that it was built for, on the platforms that have one.
    imported -= {*sys.stdlib_module_names, "llm_connectome", "triton"}
    distributions = packages_distributions()
    assert [name for name in imported if declared.isdisjoint(map(canonicalize_name, distributions[name]))] == []

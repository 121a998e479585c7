"""Released versions, extracted from git and run in a subprocess."""

import json
import os
import pickle
import re
import subprocess
import sys
from contextlib import AbstractContextManager
from pathlib import Path

import pytest
from graphql import build_schema, find_breaking_changes

from llm_connectome.api.execution import schema
from llm_connectome.graphdb.local.server import LocalServer
from llm_connectome.schema.environment import Environment

COMMITS = {"0.2.0": "9c3d4c6", "0.3.0": "e3364bf"}
# Runs the commands, then pickles the value of each expression.
_SCRIPT = """
import json, pickle, sys
import llm_connectome
from llm_connectome.cli.main import main
commands, expressions, directory = json.loads(sys.argv[1])
assert llm_connectome.__file__.startswith(directory)
for sys.argv[1:] in commands:
    try:
        main()
    except SystemExit as error:
        assert not error.code, sys.argv
with llm_connectome.connect() as db, open(f"{directory}/values.pickle", "wb") as file:
    namespace = {"db": db, "Run": getattr(llm_connectome, "Run", None)}
    pickle.dump({expression: eval(expression, namespace) for expression in expressions}, file)
"""


def find_released_java_home():
    """Return a Java 17 or 21, which Neo4j 5.26 requires. With None, the released code downloads one."""
    for file in sorted(Path("/usr/lib/jvm").glob("*/release")):
        if re.search(r'JAVA_VERSION="(17|21)\b', file.read_text()):
            return file.parent
    return None


def get_release_variables(directory):
    """Return the environment variables that run the release in `directory`, with its own home."""
    return {
        "CONNECTOME_HOME": str(directory / "home"),
        "PYTHONPATH": str(directory / "src"),
        "JAVA_HOME": str(find_released_java_home() or ""),
        "HF_HUB_ETAG_TIMEOUT": "30",  # The releases overflow on a very large value.
    }


class Release(AbstractContextManager):
    """The source tree of `version` in `directory`, with an empty home. Leaving the context stops the home's Neo4j."""

    def __init__(self, version, directory):
        self.directory, self.home = directory, directory / "home"
        self._server = LocalServer(Environment(home=self.home))
        repository = Path(__file__).parents[2]
        archive = subprocess.run(["git", "archive", COMMITS[version]], cwd=repository, capture_output=True)
        if archive.returncode:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"This clone has no commit {COMMITS[version]}.")
        subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)

    def __exit__(self, *_error):
        self._server.stop()

    def run_commands(self, *commands, expressions=()):
        """Run `commands` in the release's home. Return the value of each of `expressions`, which may use `db`."""
        environment = {name: value for name, value in os.environ.items() if not name.startswith("CONNECTOME_NEO4J")}
        environment |= get_release_variables(self.directory)
        arguments = json.dumps([[list(map(str, command)) for command in commands], expressions, str(self.directory)])
        process = subprocess.run([sys.executable, "-c", _SCRIPT, arguments], env=environment, capture_output=True)
        assert process.returncode == 0, process.stderr.decode()
        return pickle.loads((self.directory / "values.pickle").read_bytes())

    def get_database_variables(self):
        """Return the variables that name the release's local Neo4j as an external server."""
        return {"CONNECTOME_NEO4J_URI": self._server.ports.uri, "CONNECTOME_NEO4J_PASSWORD": self._server.password}

    def get_breaking_graphql_changes(self):
        released_schema = build_schema((self.directory / "docs/schema.graphql").read_text())
        return [change.description for change in find_breaking_changes(released_schema, build_schema(str(schema)))]

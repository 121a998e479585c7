"""Neo4j 5.26, the oldest supported external server, gives the results of the local one. Release 0.3.0 starts it."""

import pandas as pd
import pytest

from llm_connectome import Run, connect
from tests.support.fixtures import using
from tests.support.releases import Release
from tests.test_docs import blocks


@pytest.fixture
def oldest_server_variables(tmp_path_factory):
    with Release("0.3.0", tmp_path_factory.mktemp("release")) as release:
        release.run_commands(["db", "start"])
        yield release.get_database_variables()


def run_queries(db):
    tables = [db.cypher(query) for query in blocks("cypher.md", "cypher") if " SEARCH " not in query]
    tables += [db.search("tiny", "star planet"), db.search("tiny", "star", supernodes=True), db.hubs("tiny")]
    tables += [db.edges("tiny", 0, "drives"), db.paths("tiny", 0, 3, 2), db.supernodes("tiny")]
    return tables, [db.graphql(query) for query in blocks("graphql.md", "graphql")]


def test_a_run_is_loaded_queried_and_dropped(loaded, db, oldest_server_variables, connectome, tmp_path):
    expected_tables, expected_responses = run_queries(db)
    with using(oldest_server_variables | {"CONNECTOME_HOME": tmp_path}), connect() as oldest:
        assert oldest.cypher("CALL dbms.components()")["versions"][0][0].startswith("5.26.")
        Run.from_folder(loaded.path)
        tables, responses = run_queries(oldest)
        for table, expected in zip(tables, expected_tables, strict=True):
            pd.testing.assert_frame_equal(table, expected)
        assert responses == expected_responses
        connectome("drop", "tiny", "--yes")
        assert oldest.cypher("MATCH (n) RETURN n").empty

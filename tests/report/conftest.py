import shutil

import pytest

from tests.support.fixtures import call, using


@pytest.fixture(scope="session")
def _study(tiny, neo4j, tmp_path_factory):
    """The runs "whole", "single" and "apart", in the home only, and the report of the first."""
    folder = tmp_path_factory.mktemp("study")
    variables = {"CONNECTOME_HOME": folder / "home"}
    with using(variables | neo4j):
        for name, layers in {"whole": "0-2", "single": "1", "apart": "0,2"}.items():
            assert call("ingest", name, *tiny.arguments, "--layers", layers, "--no-load") == 0
        quick = "--tokens", 400, "--controls", 2, "--sources", 4, "--supernodes", 3, "--no-load"
        assert call("lesion", "whole", *quick) == call("lesion", "whole", *quick, "--supernode", "1/0") == 0
        options = "--nulls", 3, "--workers", 1, "-o", folder / "all.html"
        assert call("report", "whole", "single", "apart", *options) == 0
        for name in "whole", "single", "apart":
            assert call("drop", name, "--database-only", "--yes") == 0
    return folder


@pytest.fixture
def study(_study, home):
    """A copy of those runs, as this test's home."""
    shutil.copytree(_study / "home/runs", home.runs)
    return _study

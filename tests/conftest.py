"""No test touches the user's runs or database: each gets a throwaway home, and the suite its own Neo4j."""

import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # Tests run side by side, and idle threads must not spin.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
# The suite's servers are short-lived, so the JVM's optimising compiler would cost more time than it saves.
os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1")
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")
pytest_plugins = [
    "tests.support.browser",
    "tests.support.deprecations",
    "tests.support.fixtures",
    "tests.support.served",
]


@pytest.fixture(scope="session", autouse=True)
def _no_user_settings(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("CONNECTOME_")]:
            if name not in ("CONNECTOME_CACHE", "CONNECTOME_MAVEN_MIRROR", "CONNECTOME_TEST_DATA"):
                patch.delenv(name)
        patch.setenv("CONNECTOME_HOME", str(tmp_path_factory.mktemp("unused-home")))
        yield


@pytest.fixture(scope="session")
def data():
    """Real text, transcoders, networks and expected values. The repository holds no copy."""
    folder = Path(os.environ.get("CONNECTOME_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        reason = "The reference data is not at ../shared/data or $CONNECTOME_TEST_DATA."
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return folder

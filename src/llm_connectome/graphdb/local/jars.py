"""Neo4j's jars and a Java to run them on.

jars.txt pins every jar by its Maven coordinates and SHA-256. `python -m llm_connectome.graphdb.local.jars`
prints it anew for ROOTS, and needs Maven.
"""

import os
import re
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from llm_connectome.console import progress, say
from llm_connectome.errors import ConnectomeError, first_line
from llm_connectome.store.files import file_hash

NEO4J_VERSION = "2026.10.2"
ROOTS = (f"org.neo4j:neo4j:{NEO4J_VERSION}", "org.neo4j.client:neo4j-browser:5.24.0")
JAVA_VERSION = 25


class Jar(NamedTuple):
    sha256: str
    group: str
    artifact: str
    version: str
    classifier: str = ""

    @property
    def name(self) -> str:
        return "-".join(filter(None, self[1:])) + ".jar"


def pinned_jars() -> list[Jar]:
    lines = files(__package__).joinpath("jars.txt").read_text().splitlines()
    return [Jar(*re.split("[ :]", line)) for line in lines]


def fetch_jars(folder: Path, jars: list[Jar], repository: str | None = None) -> list[Path]:
    """Download what is missing or damaged. Every file returned has its pinned hash."""
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        missing = [j for j in jars if not (folder / j.name).exists() or file_hash(folder / j.name) != j.sha256]
        if missing:
            say(f"Downloading Neo4j {NEO4J_VERSION} ({len(missing)} jars) to {folder}")
            _download(missing, folder, repository)
    return [folder / jar.name for jar in jars]


def _download(jars: list[Jar], folder: Path, repository: str | None) -> None:
    from jgo.maven import MavenContext

    # jgo writes straight to a file's final name, so it gets a scratch folder that is never trusted.
    scratch = folder / ".downloads"
    shutil.rmtree(scratch, ignore_errors=True)
    remotes = {"mirror": repository} if repository else None
    maven = MavenContext(repo_cache=scratch, local_repos=[], remote_repos=remotes, timeout=60)

    def download(jar: Jar) -> None:
        component = maven.project(jar.group, jar.artifact).at_version(jar.version)
        try:
            file = component.artifact(classifier=jar.classifier).resolve()
        except (OSError, RuntimeError) as error:
            raise ConnectomeError(
                f"Could not download {jar.name} ({first_line(error)}). Check the network and try again, "
                "or name a Neo4j server in CONNECTOME_NEO4J_URI."
            ) from None
        if file_hash(file) != jar.sha256:
            raise ConnectomeError(f"The download of {jar.name} has the wrong checksum and was not used. Try again.")
        file.replace(folder / jar.name)

    with progress("Downloading Neo4j", len(jars)) as advance, ThreadPoolExecutor(8) as pool:
        for _ in pool.map(download, jars):
            advance(1)
    shutil.rmtree(scratch, ignore_errors=True)


def find_java() -> str:
    """The machine's own Java where its version is JAVA_VERSION, or else a downloaded Temurin."""
    home = os.environ.get("JAVA_HOME")
    for java in filter(None, [home and shutil.which("java", path=Path(home, "bin")), shutil.which("java")]):
        banner = subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr
        if (version := re.search(r'version "(\d+)', banner)) and int(version[1]) == JAVA_VERSION:
            return java
    import cjdk

    try:
        return str(cjdk.java_home(vendor="temurin", version=str(JAVA_VERSION)) / "bin" / "java")
    except cjdk.CjdkError as error:
        raise ConnectomeError(
            f"Neo4j needs Java {JAVA_VERSION}, and downloading one failed ({first_line(error)}). "
            "Install it and set JAVA_HOME, or name a Neo4j server in CONNECTOME_NEO4J_URI."
        ) from None


def _print_pins() -> None:
    """Maven resolves the dependencies, since jgo selects other versions and includes test libraries."""
    template = "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"
    dependencies = "".join(template.format(*root.split(":")) for root in ROOTS)
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "pom.xml").write_text(
            "<project><modelVersion>4.0.0</modelVersion><groupId>pins</groupId><artifactId>pins</artifactId>"
            f"<version>1</version><dependencies>{dependencies}</dependencies></project>"
        )
        options = "-DincludeScope=runtime", "-DoutputAbsoluteArtifactFilename", "-DoutputFile=jars"
        subprocess.run(["mvn", "--quiet", "dependency:list", *options], cwd=directory, check=True)
        listing = Path(directory, "jars").read_text()
    for name, classifier, version, path in re.findall(r"(\S+):jar(:\S+?)?:([^:]+):\w+:(/.+\.jar)", listing):
        print(file_hash(Path(path)), f"{name}:{version}{classifier}")


if __name__ == "__main__":
    _print_pins()

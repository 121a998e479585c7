"""The local Neo4j: started by the first command that needs it, and up until `connectome db stop`."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import neo4j
import psutil
from filelock import FileLock, Timeout

from llm_connectome.console import duration, say
from llm_connectome.errors import ConnectomeError, first_line
from llm_connectome.graphdb.local.jars import NEO4J_VERSION, fetch_jars, find_java, pinned_jars
from llm_connectome.schema.environment import Environment
from llm_connectome.store.files import write_text

LOOPBACK = "127.0.0.1"
USERNAME = "neo4j"
_SERVER_PACKAGE = "org.neo4j.server."
"""The main class differs between Neo4j versions, and its package does not."""
_MAIN = f"{_SERVER_PACKAGE}Neo4jCommunity"
_OPENS = ("java.nio", "java.io", "sun.nio.ch", "java.util.concurrent")
_JAVA_OPTIONS = (
    *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in _OPENS),
    "--enable-native-access=ALL-UNNAMED",
    "--sun-misc-unsafe-memory-access=allow",
)
_START_SECONDS = 600  # Recovery from a crash in the middle of a large load takes minutes.
_STOP_SECONDS = 120
_QUIET_SECONDS = 10
"""Nothing waits much longer than this without a word."""
_LEAST_FREE_BYTES = 20 << 20
_HOME = "--home-dir="
_READY, _STARTING = "running", "starting"


class Ports(NamedTuple):
    bolt: int
    http: int

    @property
    def uri(self) -> str:
        return f"bolt://{LOOPBACK}:{self.bolt}"

    @property
    def browser(self) -> str:
        return f"http://{LOOPBACK}:{self.http}/browser/?dbms=bolt://{USERNAME}@{LOOPBACK}:{self.bolt}"


def memory_share_mb() -> int:
    """The size of the heap and of the page cache: a tenth of the machine each, within sane bounds."""
    return min(max(psutil.virtual_memory().total // 10 >> 20, 768), 8192)


def configuration(ports: Ports) -> dict[str, str]:
    memory = memory_share_mb()
    return {
        "server.default_listen_address": LOOPBACK,
        "server.default_advertised_address": LOOPBACK,
        "server.bolt.enabled": "true",
        "server.http.enabled": "true",
        "server.https.enabled": "false",
        **{
            f"server.{protocol}.{role}_address": f"{LOOPBACK}:{port}"
            for protocol, port in ports._asdict().items()
            for role in ("listen", "advertised")
        },
        "dbms.security.auth_enabled": "true",
        # Neo4j reports usage by default, and Browser calls outside hosts even with its telemetry off.
        "dbms.usage_report.enabled": "false",
        "client.allow_telemetry": "false",
        # By default, Neo4j broadcasts its presence to private networks, and trusts a proxy's X-Forwarded headers.
        "server.fleet_discovery.enabled": "false",
        "dbms.fleet_manager.enabled": "false",
        "server.http.x_forward.enabled": "false",
        "dbms.security.http_static_content_security_policy_header": (
            "default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'; "
            f"connect-src 'self' ws://{LOOPBACK}:*; frame-ancestors 'none'"
        ),
        # LOAD CSV counts as a read, and would open files and URLs.
        "dbms.security.allow_csv_import_from_file_urls": "false",
        "internal.dbms.cypher_ip_blocklist": "0.0.0.0/0,::/0",
        "server.memory.pagecache.size": f"{memory}m",
        "dbms.memory.transaction.total.max": f"{memory * 6 // 10}m",
        # Less than the total, so that one runaway query leaves room for the others.
        "db.memory.transaction.max": f"{memory * 4 // 10}m",
        # The run folder is the record, so no history is needed.
        "db.tx_log.rotation.retention_policy": "keep_none",
        "db.tx_log.preallocate": "false",
        # At this degree, Neo4j rewrites a node's relationships to group them by type. Its own is 50.
        "db.relationship_grouping_threshold": "8",
        "db.query.default_language": "CYPHER_25",
        "internal.dbms.bolt.netty_server_shutdown_quiet_period_duration": "0s",
    }


class LocalServer:
    def __init__(self, environment: Environment) -> None:
        self.path = environment.home / "neo4j"
        self.log = self.path / "logs" / "console.log"
        self._environment = environment

    def process(self) -> psutil.Process | None:
        """Found by its command line and its folder. No process id is stored, so a stale one is never signalled."""
        return next((p for p, home in _servers() if home == self.path and self._works_here(p)), None)

    def _works_here(self, process: psutil.Process) -> bool:
        with suppress(psutil.Error, OSError):
            return self.path.samefile(process.cwd())  # That follows a move, and the command line does not.
        return False

    def stranded(self) -> psutil.Process | None:
        """This home's server, if the home was moved while it ran. It goes on writing to the old path."""
        ports = self.ports
        for process, home in _servers():
            # A move to another disk copies the folder and deletes the first, so there only the ports tell.
            if home != self.path and (
                self._works_here(process) or (ports and not (home / "password").exists() and _listens(process, ports))
            ):
                return process
        return None

    @property
    def password(self) -> str:
        return (self.path / "password").read_text()

    @property
    def ports(self) -> Ports | None:
        with suppress(FileNotFoundError):
            return Ports(**json.loads((self.path / "ports.json").read_text()))
        return None

    def start(self) -> Ports:
        """Return once the server answers, whoever started it. One that has failed is started again."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._lock():
            if stranded := self.stranded():
                say("The home folder was moved while Neo4j ran. Starting it again here.")
                _end(stranded, patience=0)
            process, ports, state = self.process(), self.ports, _STARTING
            if not (process and ports and _has_launch_marker(process, ports)):
                ports = self._launch()
            elif (state := self.state()) not in (_READY, _STARTING):
                self._check_room()
                say(f"The local Neo4j has failed ({state}). Starting it again.")
                _end(process, patience=0)  # It can write nothing more, and recovers from its log.
                ports = self._launch()
            if state != _READY:
                self._wait_until_ready()
            self._upgrade_database(ports)
        return ports

    def stop(self) -> bool:
        """Whether there was a server to stop."""
        if not self.path.exists():
            return False
        with self._lock():
            if process := self.process():
                _end(process, _STOP_SECONDS)
            elif process := self.stranded():
                _end(process, patience=0)
        return process is not None

    @contextmanager
    def _lock(self) -> Iterator[None]:
        lock = FileLock(self.path / "lock")
        try:
            lock.acquire(timeout=_QUIET_SECONDS)
        except Timeout:
            say("Waiting for another command that is starting or stopping the local Neo4j.")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def _check_room(self) -> None:
        if shutil.disk_usage(self.path).free < _LEAST_FREE_BYTES:
            raise ConnectomeError(
                f"The disk of {self.path} is full, so Neo4j cannot run. Make room, and repeat the command."
            )

    def _launch(self) -> Ports:
        """Start a server process. One that is running is stopped first, once nothing is left to download."""
        self._check_room()
        java = find_java()
        folder = self._environment.cache / f"neo4j-{NEO4J_VERSION}"
        jars = fetch_jars(folder, pinned_jars(), self._environment.maven_mirror)
        if process := self.process():
            say(f"Stopping the local Neo4j of another release, to run Neo4j {NEO4J_VERSION} on its data.")
            _end(process, _STOP_SECONDS)
        say("Starting the local Neo4j. It stays up until `connectome db stop`.")
        ports = _free_ports(self.ports)
        write_text(self.path / "ports.json", json.dumps(ports._asdict()))
        conf = self.path / "conf"
        write_text(conf / "neo4j.conf", "".join(f"{key}={value}\n" for key, value in configuration(ports).items()))
        classpath = _argument_file(conf / "classpath", "-cp", os.pathsep.join(map(str, jars)))
        command = [java, *_JAVA_OPTIONS, classpath]
        self.log.parent.mkdir(exist_ok=True)
        if not (self.path / "password").exists():
            self._set_password(command)
        with self.log.open("wb") as log:
            options = [
                _format_launch_marker(ports),
                f"-Xms{memory_share_mb()}m",
                f"-Xmx{memory_share_mb()}m",
                "-XX:+UseParallelGC",
                "-XX:+ExitOnOutOfMemoryError",
                # With less inlining, the JVM takes a quarter less time to compile, and Neo4j runs as fast.
                *("-XX:MaxInlineLevel=9", "-XX:InlineSmallCode=1000"),
                *["-XX:+UseTransparentHugePages"] * psutil.LINUX,
            ]
            # A shell that exits at once leaves the server nobody's child, so it outlives any parent cleanly.
            detach = ["sh", "-c", '"$@" &', "sh"]
            subprocess.run(
                [*detach, *command, *options, _MAIN, f"{_HOME}{self.path}", f"--config-dir={conf}", "--console-mode"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.path,
                start_new_session=True,
                umask=0o077,
                check=True,
            )
        return ports

    def _upgrade_database(self, ports: Ports) -> None:
        """Set the database's language once: `db.query.default_language` applies only to a new database."""
        version_file = self.path / "version"
        if version_file.exists() and version_file.read_text() == NEO4J_VERSION:
            return
        try:
            with self._create_driver(ports) as driver:
                driver.execute_query("ALTER DATABASE neo4j SET DEFAULT LANGUAGE CYPHER 25", database_="system")
        except (neo4j.exceptions.DriverError, neo4j.exceptions.Neo4jError) as error:
            raise ConnectomeError(
                f"Could not set the local Neo4j's language to Cypher 25 ({first_line(error)}). Run the command again."
            ) from None
        write_text(version_file, NEO4J_VERSION)

    def _create_driver(self, ports: Ports) -> neo4j.Driver:
        auth = USERNAME, self.password
        return neo4j.GraphDatabase.driver(
            ports.uri, auth=auth, telemetry_disabled=True, connection_acquisition_timeout=_QUIET_SECONDS
        )

    def _set_password(self, command: list[str]) -> None:
        # Neo4j takes the initial password only while it has no system database, which holds just the users.
        for kind in "databases", "transactions":
            if (system := self.path / "data" / kind / "system").exists():
                system.rename(system.parent.with_name(f"{kind}-system-{secrets.token_hex(4)}"))
        password = secrets.token_hex(16)
        file = self.path / "conf" / "set-password"  # Arguments in a file stay out of the process list.
        arguments = _argument_file(file, "org.neo4j.cli.AdminTool", "dbms", "set-initial-password", password)
        variables = {**os.environ, "NEO4J_HOME": str(self.path), "NEO4J_CONF": str(file.parent)}
        try:
            with self.log.open("wb") as log:
                done = subprocess.run([*command, arguments], env=variables, stdout=log, stderr=log, umask=0o077)
        finally:
            file.unlink()
        if done.returncode:
            raise ConnectomeError(f"Could not set the local Neo4j's password. The reason is in {self.log}.")
        write_text(self.path / "password", password, mode=0o600)

    def _wait_until_ready(self) -> None:
        started = told = time.monotonic()
        while (now := time.monotonic()) < started + _START_SECONDS:
            if self.process() is None:
                time.sleep(1)  # A process shows no command line for a moment while it starts.
                if self.process() is None:
                    raise ConnectomeError(f"The local Neo4j stopped while starting. The reason is in {self.log}.")
            elif (state := self.state()) == _READY:
                return
            elif state != _STARTING:
                raise ConnectomeError(f"The local Neo4j failed while starting ({state}). See {self.log.parent}.")
            if now > told + 3 * _QUIET_SECONDS:
                told = now
                say(f"Waiting for the local Neo4j, {duration(now - started)} so far. Its log is {self.log}")
            time.sleep(0.2)
        raise ConnectomeError(f"The local Neo4j does not answer. See {self.log}, or run `connectome db stop`.")

    def state(self) -> str:
        """Of a server that has a process: "running", "starting", or else why its database has failed."""
        process, ports = self.process(), self.ports
        if not (process and ports and _listens(process, ports)):
            return _STARTING
        try:
            with self._create_driver(ports) as driver:
                with suppress(neo4j.exceptions.DatabaseError, neo4j.exceptions.TransientError):
                    with driver.session(database="neo4j") as session:
                        session.run("RETURN 1").consume()
                    return _READY
                with driver.session(database="system") as session:
                    faults = session.run("SHOW DATABASE neo4j YIELD statusMessage").value()
                return first_line(Exception(faults[0])) if any(faults) else _STARTING
        except neo4j.exceptions.AuthError:
            raise ConnectomeError(
                f"The local Neo4j refuses the password in {self.path / 'password'}. If it was changed, "
                "run `connectome db stop` and delete that file: the next start sets a new one."
            ) from None
        except neo4j.exceptions.DatabaseError as error:  # Even the system database has failed.
            return first_line(Exception(error.message))
        except neo4j.exceptions.DriverError, neo4j.exceptions.Neo4jError:
            return _STARTING


def _servers() -> Iterator[tuple[psutil.Process, Path]]:
    """This user's Neo4j processes, each with the folder that it was started for."""
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            arguments = process.cmdline()
            if any(a.startswith(_SERVER_PACKAGE) for a in arguments) and process.uids().real == os.getuid():
                yield from ((process, Path(a.removeprefix(_HOME))) for a in arguments if a.startswith(_HOME))


def _format_launch_marker(ports: Ports) -> str:
    """Return a JVM argument that records the server's version and ports in its command line."""
    return f"-Dconnectome.server={NEO4J_VERSION},{ports.bolt},{ports.http}"


def _has_launch_marker(process: psutil.Process, ports: Ports) -> bool:
    """False for a server of another version, and after a client of an earlier release has rewritten ports.json."""
    with suppress(psutil.Error):
        return _format_launch_marker(ports) in process.cmdline()
    return False


def _end(process: psutil.Process, patience: float) -> None:
    """Ask it to stop, and kill it after `patience` seconds."""
    deadline = time.monotonic() + patience
    with suppress(psutil.NoSuchProcess):
        if patience:
            process.terminate()
        # Its first thread can be a zombie while the others still hold the ports and the store's lock.
        while process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1):
            if time.monotonic() >= deadline:
                process.kill()
            time.sleep(0.1)


def _listens(process: psutil.Process, ports: Ports) -> bool:
    """The password goes only to a port that our own process holds."""
    with suppress(psutil.Error):
        sockets = process.net_connections("tcp")
        return set(ports) <= {s.laddr.port for s in sockets if s.status == psutil.CONN_LISTEN and s.laddr}
    return False


def _argument_file(path: Path, *arguments: str) -> str:
    quoted = (json.dumps(argument, ensure_ascii=False) for argument in arguments)
    write_text(path, "\n".join(quoted), mode=0o600)
    return f"@{path}"


def _free_ports(last: Ports | None) -> Ports:
    """The last start's ports while they are free. New ones lie below those of outgoing connections."""
    ports = last
    while ports is None or not all(map(_is_free, ports)):
        bolt = 20_000 + 2 * secrets.randbelow(5_000)
        ports = Ports(bolt, bolt + 1)
    return ports


def _is_free(port: int) -> bool:
    with suppress(OSError), socket.create_server((LOOPBACK, port)):
        return True
    return False

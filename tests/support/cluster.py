"""A Ray cluster on loopback, with no dashboard."""

import secrets
import tempfile
from contextlib import contextmanager
from unittest import mock

from tests.support.fixtures import using

LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


@contextmanager
def loopback_cluster():
    signed = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(16)}
    # Ray's sockets need a shorter path than pytest's.
    with tempfile.TemporaryDirectory() as folder, using(LOOPBACK_ONLY | signed | {"RAY_TMPDIR": folder}):
        from ray._private.node import Node
        from ray.cluster_utils import Cluster

        nodes = Cluster()
        # Even with usage reports off, Ray's dashboard process asks cloud metadata addresses where it runs.
        with mock.patch.object(Node, "start_api_server"):
            deaths = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000}
            nodes.add_node(node_ip_address="127.0.0.1", include_dashboard=False, _system_config=deaths)
        try:
            yield nodes
        finally:
            nodes.shutdown()

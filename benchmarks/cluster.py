"""What Ray costs: an ingest on two nodes of one core each, against one process with both cores."""

import os

from benchmarks.harness import command, data_folder, overhead, scratch_home
from tests.support.cluster import loopback_cluster


def seconds(*more):
    data = data_folder()
    inputs = "--transcoders", data / "transcoders/pythia-70m-4k", "--corpus", data / "corpus/train.jsonl.gz"
    sizes = "--tokens", "131k", "--context", 256, "--layers", "0-1", "--samples", 0
    with scratch_home():
        return command("ingest", "run", "--model", "EleutherAI/pythia-70m", *inputs, *sizes, "--no-load", *more)[0]


def main():
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    alone = seconds()
    with loopback_cluster() as nodes:
        nodes.add_node(node_ip_address="127.0.0.1")
        overhead("an ingest on two nodes", seconds("--ray", nodes.address), "one process", alone)

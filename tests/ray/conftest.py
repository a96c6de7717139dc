"""A Ray cluster of two nodes, which talks to nothing but loopback."""

import os
import tempfile
from unittest import mock

import pytest

# Ray reads these as it is imported, in this process and in those that it starts.
os.environ |= {
    # Despite its name this holds on Linux too. Without it, Ray finds its address by the route to a public DNS server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Otherwise a call without a cluster would start one of its own, with Ray's defaults.
    "RAY_ENABLE_AUTO_CONNECT": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "AWS_EC2_METADATA_DISABLED": "true",
    # The default of 8 processes takes minutes to start on a small machine.
    "RAY_DATA_PARQUET_FOOTER_NUM_ACTORS": "1",
}

# Ray asks a metadata server about any TPU that it finds, and does not look for one if it is given the count.
NODE = {"node_ip_address": "127.0.0.1", "num_gpus": 0, "resources": {"TPU": 0}}
WORKER_NODE = {"num_cpus": 3, **NODE}


@pytest.fixture(scope="session")
def cluster():
    """The head has room for one actor, so a second is sure to be on the worker node."""
    import ray
    from ray.cluster_utils import Cluster

    # Ray starts its API server even with the dashboard and usage statistics off. The server then probes three clouds'
    # metadata addresses, and reports that statistics are off. No option stops it, and Ray Data does not need it.
    with (
        mock.patch("ray._private.services.start_api_server", return_value=(None, None)),
        tempfile.TemporaryDirectory(
            ignore_cleanup_errors=True
        ) as folder,  # pytest's own are too long for a socket's path.
        mock.patch.dict(os.environ, RAY_TMPDIR=folder),
    ):
        cluster = Cluster(enable_token_auth=False)
        try:
            cluster.add_node(num_cpus=1, include_dashboard=False, no_monitor=True, **NODE)
            cluster.add_node(**WORKER_NODE)
            ray.init(address=cluster.address)
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()

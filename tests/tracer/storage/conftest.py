"""One URL on each file system. The S3 and GCS servers run in this process, on loopback."""

import logging
import socket
import uuid
from typing import NamedTuple

import pytest

LOOPBACK = "127.0.0.1"


class Place(NamedTuple):
    url: str
    options: dict | None = None


@pytest.fixture(scope="session")
def no_cloud():
    """Keep the clients from looking for credentials, or for any host but their endpoint."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("NO_GCE_CHECK", "true")  # or on a Google machine, gcsfs asks the metadata service
        patch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")  # which asks a gRPC service about each bucket
        patch.setenv("no_proxy", LOOPBACK)
        yield


@pytest.fixture(scope="session")
def s3(no_cloud):
    import fsspec
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer(LOOPBACK, 0, verbose=False)
    server.start()
    options = {
        "endpoint_url": f"http://{LOOPBACK}:{server.get_host_and_port()[1]}",
        "key": "dummy",
        "secret": "dummy",
        "client_kwargs": {"region_name": "eu-west-1"},
    }
    fsspec.filesystem("s3", **options).mkdir("bucket")
    yield Place("s3://bucket", options)
    server.stop()


@pytest.fixture(scope="session")
def gs(no_cloud):
    from gcp_storage_emulator.server import create_server

    with socket.create_server((LOOPBACK, 0)) as probe:
        port = probe.getsockname()[1]
    with create_server(LOOPBACK, port, in_memory=True, default_bucket="bucket"):
        yield Place("gs://bucket", {"endpoint_url": f"http://{LOOPBACK}:{port}", "token": "anon", "project": "dummy"})


@pytest.fixture(params=["path", "file", "memory", "s3", "gs"])
def place(request, tmp_path):
    local = {"path": Place(str(tmp_path)), "file": Place(tmp_path.as_uri()), "memory": Place("memory://tests")}
    root = local.get(request.param) or request.getfixturevalue(request.param)
    return Place(f"{root.url}/{uuid.uuid4().hex}/state.safetensors", root.options)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.safetensors"

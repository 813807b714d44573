"""Exact comparison of trees, and a reading of the format that owes nothing to the code under test."""

import json
import pickle
from pathlib import Path
from unittest import mock

import numpy as np
import optree

import tracer
from tracer.storage.archive import VERSIONS, write_archive

SAMPLES = Path(__file__).with_name("samples")


def assert_identical(found, expected):
    """The same containers, key order, types and bits."""
    (leaves, structure), (wanted, outline) = (optree.tree_flatten(t, namespace="tracer") for t in (found, expected))
    assert (structure, structure.paths()) == (outline, outline.paths())
    for a, b in zip(leaves, wanted, strict=True):
        assert type(a) is type(b)
        if isinstance(b, np.ndarray | np.generic):
            assert (a.shape, a.dtype, a.tobytes()) == (b.shape, b.dtype, b.tobytes())
        else:
            assert pickle.dumps(a) == pickle.dumps(b)


def split(path):
    data = path.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    return json.loads(data[8:end]), data[end:]


def document_of(path):
    return json.loads(split(path)[0]["__metadata__"]["tracer.document"])


def load(document, arrays=None, version=VERSIONS["graph"]):
    """Load a graph's document, from a file whose checksums are right."""
    with mock.patch.dict(VERSIONS, graph=version):
        write_archive("memory://tests/untrusted", None, "graph", document, arrays or {})
    return tracer.load_graph("memory://tests/untrusted")


def joined(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data

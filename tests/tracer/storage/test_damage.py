"""A damaged file is refused by name, and a failed save loses nothing."""

import io
import os
import pickle
import signal
import subprocess
import sys

import numpy as np
import pytest

import tracer
from tests.tracer.storage.support import assert_identical, joined, split
from tracer.storage.archive import write_archive

TREE = {"w": np.arange(3.0), "z": np.array([1j]), "step": 12}


def test_every_truncation_is_noticed(path):
    tracer.save(path, TREE)
    data = path.read_bytes()
    for length in reversed(range(len(data))):
        os.truncate(path, length)
        with pytest.raises(tracer.TracerError, match="truncated"):
            tracer.open_checkpoint(path)


def test_a_flipped_bit_in_any_byte_is_noticed(path):
    tracer.save(path, TREE)
    data = path.read_bytes()
    for position in range(len(data)):
        damaged = bytearray(data)
        damaged[position] ^= 1 << position % 8
        path.unlink()
        path.write_bytes(damaged)
        with pytest.raises(tracer.TracerError, match=path.name):
            tracer.load(path)


def test_the_other_arrays_of_a_corrupt_file_can_be_rescued(path):
    tracer.save(path, TREE)
    path.write_bytes(path.read_bytes()[:-1] + b"\x01")
    with tracer.open_checkpoint(path) as checkpoint:
        assert_identical(checkpoint["z"], TREE["z"])
        with pytest.raises(tracer.TracerError, match="'w' is corrupt: the checksum"):
            checkpoint["w"]


def written_by(save):
    file = io.BytesIO()
    save(file, np.ones(3))
    return file.getvalue()


def entry(dtype="U8", shape=(1,), offsets=(0, 1)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


BAD_FILES = {
    "but a pickle": pickle.dumps(TREE),
    "but a .npy file": written_by(np.save),
    "but a zip archive": written_by(np.savez),
    "not a safetensors file": b"<html>Access denied</html>",
    "past the limit of 100,000,000": (2**40).to_bytes(8, "little") + b"{}",
    "limit on nesting": joined(b'{"a":' + b"[" * 200_000),
    "not valid JSON": joined(b'{"\xff": 1}'),
    "a key is repeated": joined(b'{"a": 1, "a": 2}'),
    "unsupported dtype 'O'": joined({"a": entry("O")}, b"x"),
    "corrupt at 'negative'": joined({"negative": entry(shape=[-1, -1])}, b"x"),
    "corrupt at 'short'": joined({"short": entry(shape=[10**12])}, b"x"),
    "corrupt at 'vast'": joined({"vast": entry(shape=[0, 2**62, 2**62], offsets=[0, 0])}),
    "does not start where": joined({"a": entry(), "b": entry()}, b"x"),
    "it is corrupt: it has": joined({"a": entry()}, b"xy"),
    "metadata is corrupt": joined({"__metadata__": {"a": 1}}),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_refused_with_its_cause(cause, path):
    path.write_bytes(BAD_FILES[cause])
    with pytest.raises(tracer.TracerError, match=cause):
        tracer.load(path)


def test_a_newer_version_asks_for_an_upgrade(path):
    tracer.save(path, TREE)
    header, data = split(path)
    header["__metadata__"]["tracer.version"] = "2"
    path.write_bytes(joined(header, data))
    with pytest.raises(tracer.TracerError, match="version 2 of the checkpoint format.*Upgrade"):
        tracer.load(path)


def test_a_tree_past_the_nesting_limit_is_refused(path):
    structure = None
    for _ in range(100):
        structure = {"type": "list", "children": [structure]}
    write_archive(path, None, "checkpoint", {"structure": structure, "leaves": []}, {})
    with pytest.raises(tracer.TracerError, match="limit on nesting, which is 64"):
        tracer.load(path)


def test_a_save_keeps_the_files_permissions_and_links(path):
    tracer.save(path, 1)
    path.chmod(0o600)
    link = path.with_name("latest")
    link.symlink_to(path)
    tracer.save(link, 2)
    assert (link.is_symlink(), tracer.load(path), path.stat().st_mode & 0o777) == (True, 2, 0o600)


# Past a limit on file size the kernel fails the write, as on a full disk, or kills the process in mid-write.
TRAINING = """
import os, resource, signal, sys
import numpy as np, tracer

path, fate = sys.argv[1:]
step = tracer.function(tracer.grad(lambda w, x: np.sum(np.sin(x @ w) ** 2)), engine="graph")
rng = np.random.default_rng(0)
start = {"step": 0, "w": np.ones((40, 40)), "rng": rng.bit_generator.state}
state = tracer.load(path) if os.path.exists(path) else start
rng.bit_generator.state = state["rng"]
print(state["step"])
while state["step"] < 6:
    w = state["w"] - 0.01 * step(state["w"], rng.standard_normal((8, 40)))
    state = {"step": state["step"] + 1, "w": w, "rng": rng.bit_generator.state}
    if state["step"] == 4 and fate != "finish":
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if fate == "kill" else signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
    tracer.save(path, state)
"""


def train(path, fate):
    return subprocess.run([sys.executable, "-c", TRAINING, path, fate], capture_output=True, text=True)


def test_training_that_is_killed_during_a_save_resumes_identically(tmp_path):
    steady, broken = tmp_path / "steady", tmp_path / "broken"
    assert train(steady, "finish").returncode == 0
    assert train(broken, "kill").returncode == -signal.SIGXFSZ
    assert [partial.stat().st_size for partial in tmp_path.glob(".tracer-*.tmp")] == [5000]
    assert train(broken, "finish").stdout == "3\n"
    assert broken.read_bytes() == steady.read_bytes()


def test_a_full_disk_leaves_the_previous_file_and_no_other(path):
    assert "OSError" in train(path, "fill").stderr
    assert tracer.load(path)["step"] == 3
    assert list(path.parent.iterdir()) == [path]

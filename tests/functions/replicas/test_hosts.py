"""Jobs of two real processes. Every address is on loopback, at a port that the test chose."""

import contextlib
import os
import signal
import socket
import time
from unittest import mock

import numpy as np
import pytest

import tracer
from tests.functions.replicas.processes import output_of, started
from tests.support import assert_same
from tracer import TracerError, distributed, parallel, psum
from tracer.distributed import DistributedError, joining, runtime

TIMEOUT = 60  # seconds; generous, since a loaded machine may start one process long after the other
EPOCHS = 3
VALUE = {"a": [1, 2.5, None, "é", b"\0", 1j], (1, 2): np.arange(6, dtype=np.float32).reshape(2, 3), "n": np.int8(3)}


@contextlib.contextmanager
def reserved_port():
    """A port that nothing listens on."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@contextlib.contextmanager
def job(function, *args, ids=(1, 0), devices=1):
    """The workers in order of id. Process 0 starts last, so the other has to retry."""
    with reserved_port() as port:
        shared = {"TRACER_COORDINATOR_ADDRESS": f"127.0.0.1:{port}", "TRACER_NUM_PROCESSES": 2, "devices": devices}
    with contextlib.ExitStack() as stack:
        module = "tests.functions.replicas.test_hosts"
        yield [stack.enter_context(started(module, function, *args, TRACER_PROCESS_ID=i, **shared)) for i in ids][::-1]


def check_meetings(me, folder):
    assert (me, distributed.process_count()) == (int(os.environ["TRACER_PROCESS_ID"]), 2)
    assert repr(distributed.publish(VALUE if me == 1 else None, source=1)) == repr(VALUE)
    with pytest.raises(TracerError, match="cannot send a set"):
        distributed.publish({1})
    time.sleep(0.2 * me)
    open(f"{folder}/arrived-{me}", "w").close()
    distributed.barrier()
    assert os.path.exists(f"{folder}/arrived-{1 - me}")
    with pytest.raises(Exception, match="arrived-0"):
        distributed.save(f"{folder}/arrived-0/file", [1])


def check_replicas(me):
    whole = np.arange(12.0).reshape(4, 3)
    own = slice(2 * me, 2 * me + 2)
    f = parallel(lambda w, x: (x - tracer.pmean(x), psum(w * x @ x), psum(1)), (None, 0), (0, None, None))
    expected = (whole - whole.mean(0))[own], 2 * np.sum(whole**2), 4
    assert_same([f(2.0, whole[own]), f(2.0, tracer.to_device(whole[own]))], [expected] * 2)
    with pytest.warns(tracer.FallbackWarning, match="across processes"):
        slopes = tracer.function(tracer.grad(lambda w, x: f(w, x)[1], (0, 1)), engine="xla")(2.0, whole[own])
    assert_same(slopes, (np.sum(whole**2), 4 * whole[own]))
    pick = parallel(lambda i: psum(np.take(whole[0], i)), out_axes=None)
    with pytest.raises(IndexError, match="^replica 3: "):
        pick(np.array([0, 1, 2, 3])[own])
    assert pick(np.array([0, 1, 2, 2])[own]) == 5
    with pytest.raises(TracerError, match="length 4 and this process has 2 devices"):
        pick(np.zeros(4, int))
    with pytest.raises(TracerError, match="control-flow body"):
        tracer.scan(lambda c, i: (c, pick(i)), 0, np.zeros((3, 2), int))


def train(checkpoint, last_epoch_of_worker=None):
    import digits
    import digits_parallel

    for epoch, _, _ in digits_parallel.train(digits.load_data()[0], EPOCHS, checkpoint=checkpoint):
        print("finished epoch", epoch, flush=True)
        if epoch == last_epoch_of_worker and distributed.process_index() == 1:
            os.kill(os.getpid(), signal.SIGKILL)


def until_killed(folder):
    distributed.initialize(timeout=TIMEOUT)
    train(f"{folder}/resumed", last_epoch_of_worker=1)


def to_the_end(folder):
    distributed.initialize(timeout=TIMEOUT)
    train(f"{folder}/resumed")
    print("from the start")
    train(f"{folder}/whole")
    check_meetings(distributed.process_index(), folder)
    check_replicas(distributed.process_index())
    with pytest.raises(TracerError, match="called once"):
        distributed.initialize()
    if distributed.process_index() == 1:
        with pytest.raises(DistributedError, match="process 1 of 2 timed out .* during publish"):
            distributed.publish(timeout=0.2)


def test_a_job_matches_one_device_even_if_a_worker_is_killed(tmp_path):
    from examples import digits

    with job("until_killed", tmp_path) as (survivor, victim):
        output_of(victim, succeeds=False)
        killed = time.monotonic()
        assert victim.returncode == -signal.SIGKILL
        assert "DistributedError: process 0 of 2 lost contact with another process" in output_of(survivor, False)
        assert time.monotonic() - killed < TIMEOUT and survivor.returncode == 1
    assert tracer.load(tmp_path / "resumed")["epoch"] == 1

    with job("to_the_end", tmp_path, devices=2) as workers:
        for worker in workers:
            resumed = output_of(worker).partition("from the start")[0]
            assert "finished epoch 2" in resumed and "finished epoch 1" not in resumed
    resumed, whole = tracer.load(tmp_path / "resumed"), tracer.load(tmp_path / "whole")
    assert_same(resumed, whole)
    assert_same(whole["params"], digits.train(digits.load_data()[0], EPOCHS, batch_size=40)[0])


def alone():
    distributed.initialize(timeout=1)


def test_a_missing_worker_is_an_error():
    with job("alone", ids=[0]) as (coordinator,):
        assert "DistributedError: not all 2 processes joined" in output_of(coordinator, succeeds=False)
        assert coordinator.returncode == 1


@pytest.fixture
def connect(monkeypatch):
    """Stands in for JAX's runtime, as in a process that has not used a device. It stops `initialize` when called."""
    for name in ("COORDINATOR_ADDRESS", "NUM_PROCESSES", "PROCESS_ID"):
        monkeypatch.delenv(f"TRACER_{name}", raising=False)
    monkeypatch.setattr(runtime, "has_started", lambda: False)
    monkeypatch.setattr(runtime, "detect", mock.Mock(side_effect=AssertionError("detection was not asked for")))
    monkeypatch.setattr(joining, "_connect", stand_in := mock.Mock(side_effect=InterruptedError))
    return stand_in


def test_a_missing_coordinator_is_an_error(connect):
    with reserved_port() as port, pytest.raises(DistributedError, match=f"no coordinator answered at 127.0.0.1:{port}"):
        distributed.initialize(f"127.0.0.1:{port}", 2, 1, timeout=0.3)


def test_a_port_that_is_taken_is_an_error(connect):
    with socket.create_server(("127.0.0.1", 0)) as server, pytest.raises(DistributedError, match="cannot listen"):
        distributed.initialize(f"127.0.0.1:{server.getsockname()[1]}", 2, 0)


@pytest.mark.parametrize("method", [None, "slurm"])
def test_the_coordinator_binds_its_own_address_and_detects_only_when_asked(connect, monkeypatch, method):
    with reserved_port() as port:
        given = (f"127.0.0.1:{port}", 2, 0, None)
    if method:
        monkeypatch.setattr(runtime, "detect", lambda *_: given)
    with pytest.raises(InterruptedError):
        distributed.initialize(*(() if method else given), cluster_detection_method=method)
    options = connect.call_args.kwargs
    assert (options["coordinator_bind_address"], options["cluster_detection_method"]) == (given[0], "deactivate")


@pytest.mark.parametrize(
    ("args", "timeout", "message"),
    [
        ((), 1, "TRACER_COORDINATOR_ADDRESS"),
        (("127.0.0.1", 2, 0), 1, "host:port"),
        (("127.0.0.1:70000", 2, 0), 1, "host:port"),
        (("127.0.0.1", 2, 2), 1, "below num_processes"),
        (("127.0.0.1", "two", 0), 1, "must be an integer"),
        (("127.0.0.1", 2, 0), 0, "positive number of seconds"),
    ],
)
def test_bad_arguments_are_refused(connect, args, timeout, message):
    with pytest.raises(TracerError, match=message):
        distributed.initialize(*args, timeout=timeout)


def test_a_program_for_many_processes_runs_in_one(tmp_path):
    assert (distributed.process_index(), distributed.process_count()) == (0, 1)
    distributed.barrier()
    assert repr(distributed.publish(VALUE)) == repr(VALUE)
    distributed.save(tmp_path / "file", {"w": np.ones(2)})
    assert_same(tracer.load(tmp_path / "file"), {"w": np.ones(2)})
    with pytest.raises(TracerError, match="up to 1,048,576 bytes"):
        distributed.publish(np.zeros(200_000))

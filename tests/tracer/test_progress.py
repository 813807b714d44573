import io
import re
import sys
import time

import numpy as np
import pytest

import tracer
from tracer import progress
from tracer.engines import executable


class Terminal(io.StringIO):
    def isatty(self):
        return True


def slow(x):
    for _ in range(6):
        time.sleep(0.1)
        x = np.sin(x)
    return x


class SlowEngine(tracer.Engine):
    name = "slow to compile"

    def compile(self, graph):
        time.sleep(0.4)
        return lambda *args: graph.interpret(args)


@pytest.mark.parametrize("stream", [Terminal, io.StringIO])
def test_a_long_wait_speaks_only_to_a_person(stream, monkeypatch):
    monkeypatch.setattr(sys, "stderr", shown := stream())
    monkeypatch.setattr(progress, "DELAY", 0.01)
    tracer.function(slow, engine="graph")(np.ones(2))
    executable(tracer.trace(np.sin, np.ones(2)), SlowEngine())
    if stream is Terminal:
        assert "tracer: tracing `slow`" in shown.getvalue()
        assert "tracer: compiling `sin` for slow to compile, 1 ops" in shown.getvalue()
        assert not shown.getvalue().rstrip("\r").rpartition("\r")[2].strip()
    else:
        assert shown.getvalue() == ""


def test_a_print_does_not_land_on_the_line(monkeypatch):
    def chatty(x):
        x = slow(x)
        print("hello", file=shown)
        return x

    monkeypatch.setattr(sys, "stderr", shown := Terminal())
    monkeypatch.setattr(progress, "DELAY", 0.01)
    tracer.function(chatty, engine="graph")(np.ones(2))
    assert re.search(r"tracer: tracing.*\r +\rhello\n", shown.getvalue())


def test_a_short_wait_is_silent(monkeypatch):
    monkeypatch.setattr(sys, "stderr", shown := Terminal())
    monkeypatch.setattr(progress, "DELAY", 60)
    tracer.function(np.sin)(np.ones(2))
    assert shown.getvalue() == ""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tracer
from tracer.passes import PASSES

ROOT = Path(__file__).parents[3]


def test_an_installed_package_adds_an_engine_and_a_pass_beside_a_broken_one(tmp_path):
    source, site = shutil.copytree(ROOT / "examples/plugin", tmp_path / "source"), tmp_path / "site"
    install = ["install", "--quiet", "--no-deps", "--no-build-isolation", "--no-index", "--target", site, source]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    broken = site / "broken-1.dist-info"
    broken.mkdir()
    (broken / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (broken / "entry_points.txt").write_text(
        "[tracer.engines]\nbroken = absent:Engine\n[tracer.passes]\nbroken = os:sep\n"
    )
    script = """if True:
        import numpy as np, tracer
        result = tracer.function(lambda x: np.sin(x) / 2)(0.0)
        from tracer_example_plugin import CountingEngine
        print(result, dict(CountingEngine.counts))
    """
    environment = os.environ | {"TRACER_ENGINE": "counting", "PYTHONPATH": os.pathsep.join([str(site), str(ROOT)])}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, cwd=tmp_path)
    assert done.stdout == "0.0 {'sin': 1, 'multiply': 1}\n"
    assert done.stderr.count("the plug-in 'broken'") == 2


@pytest.mark.parametrize(
    ("members", "complaint"),
    [
        ({"name": "half"}, "'half' lacks compile"),
        ({"compile": print}, "lacks name"),
        ({"name": "old", "compile": print, "interface_version": 0}, "interface version 0, but this is version 1"),
    ],
)
def test_an_incomplete_engine_is_refused(members, complaint):
    with pytest.raises(TypeError, match=complaint):
        tracer.register_engine(type("Partial", (tracer.Engine,), members))


def test_a_new_pass_reaches_functions_that_are_already_traced(monkeypatch):
    f, seen = tracer.function(np.sin, engine="graph"), []
    f(1.0)
    monkeypatch.setitem(PASSES, "noting", None)
    del PASSES["noting"]
    tracer.register_pass("noting", lambda graph: seen.append(graph.name) or graph)
    assert (f(1.0), seen) == (np.sin(1.0), ["sin"])
    with pytest.raises(ValueError, match="already a pass"):
        tracer.register_pass("noting", print)
    with pytest.raises(TypeError, match="interface version 2"):
        tracer.register_pass("newer", print, interface_version=2)

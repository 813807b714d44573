"""The wheel as a user gets it. Nothing here uses the network."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
INSTALLED_AS = {"tracer": "tracer", "ops": "tracer/ops", "grads": "tracer/grads", "functions": "tracer/functions"}

USERS_SCRIPT = """
import sys

import numpy as np

import functions
import tracer

def heavy():
    return sorted({"jax", "scipy"} & sys.modules.keys())

print(tracer.__file__)
print("import", heavy())
for engine in ("eager", "graph", "native", "xla"):
    step = tracer.function(tracer.grad(functions.loss), engine=engine)
    step(np.zeros(2))
    print(engine, step(np.array([1.0, 2.0])), "jax" in heavy())
print(tracer.trace(functions.loss, np.zeros(2)).nodes[0].source)
"""


def run(*args, **options):
    done = subprocess.run([sys.executable, *args], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built by way of the sdist, from a copy, so that the checkout stays clean."""
    source = tmp_path_factory.mktemp("source")
    for folder in INSTALLED_AS:
        shutil.copytree(ROOT / folder, source / folder, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for file in filter(Path.is_file, ROOT.iterdir()):
        shutil.copy(file, source)
    run("-m", "build", "--no-isolation", cwd=source)
    return next(source.glob("dist/*.whl"))


def test_the_wheel_holds_every_module_inside_one_package(wheel):
    modules = {
        f"{place}/{Path(parent, file).relative_to(ROOT / folder).as_posix()}"
        for folder, place in INSTALLED_AS.items()
        for parent, _, files in os.walk(ROOT / folder)
        for file in files
        if file.endswith(".py")
    }
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert shipped >= modules | {"tracer/py.typed", "tracer/__init__.pyi"}
    assert {name.partition("/")[0] for name in shipped} == {"tracer"}


def test_it_runs_beside_a_users_own_modules_and_only_xla_imports_jax(wheel, tmp_path):
    site, project = tmp_path / "site", tmp_path / "project"
    run("-m", "pip", "install", "--no-index", "--no-deps", "--no-compile", "--target", site, wheel)
    project.mkdir()
    (project / "functions.py").write_text("import numpy as np\ndef loss(x):\n    return np.array([x[0], x[1]]) @ x\n")
    for name in ("ops", "grads"):
        (project / f"{name}.py").write_text("raise ImportError('this is the module of the user')\n")
    (project / "main.py").write_text(USERS_SCRIPT)
    assert run("main.py", cwd=project, env=os.environ | {"PYTHONPATH": str(site)}).splitlines() == [
        str(site / "tracer" / "__init__.py"),
        "import []",
        "eager [2. 4.] False",
        "graph [2. 4.] False",
        "native [2. 4.] False",
        "xla [2. 4.] True",
        "functions.py:3",
    ]

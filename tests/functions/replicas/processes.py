"""Running a function of a test module in a fresh interpreter, where JAX has yet to find its devices."""

import contextlib
import os
import pathlib
import subprocess
import sys

ROOT = pathlib.Path(__file__).parents[3]
PATIENCE = 240  # seconds before a process counts as hung


@contextlib.contextmanager
def started(module, function, *args, devices=1, **environment):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("TRACER_", "JAX_", "XLA_"))}
    # Nothing here may go through a proxy, or use more than the CPU.
    inherited = {k: v for k, v in inherited.items() if "_proxy" not in k.lower()}
    own = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": devices, "OPENBLAS_NUM_THREADS": 1}
    own["PYTHONPATH"] = os.pathsep.join([str(ROOT), str(ROOT / "examples")])
    code = f"import sys, {module} as module; module.{function}(*sys.argv[1:])"
    with subprocess.Popen(
        [sys.executable, "-c", code, *map(str, args)],
        env=inherited | {name: str(value) for name, value in (own | environment).items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def output_of(process, succeeds=True):
    output = process.communicate(timeout=PATIENCE)[0]
    assert (process.returncode == 0) == succeeds, output
    return output

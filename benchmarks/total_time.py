"""Plot the total time of the first n calls, imports aside, for the default engine and its peers."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from speed import RUNNERS, tiny
from workloads import WORKLOADS

SHOWN = {"autograd": "autograd", "torch": "PyTorch", "jax.jit": "jax.jit", "auto": "tracer"}
SECONDS = 8


def measure(runner, workload):
    """The time elapsed after each call. `auto` pays for importing LLVM when it decides to."""
    prepare = RUNNERS[runner][1]
    prepare(tiny)()
    call, elapsed, start = prepare(WORKLOADS[workload]), [0.0], time.perf_counter()
    while elapsed[-1] < SECONDS:
        call()
        elapsed.append(time.perf_counter() - start)
    return [(int(n), elapsed[n]) for n in np.unique(np.geomspace(1, len(elapsed) - 1, 60).astype(int))]


def plot(workloads=("pendulums", "mixture", "attention")):
    import matplotlib.pyplot as plt

    figure, panels = plt.subplots(1, len(workloads), figsize=(11, 3.4), sharey=True, layout="constrained")
    for panel, workload in zip(panels, workloads, strict=True):
        for runner, label in SHOWN.items():
            points = json.loads(subprocess.check_output([sys.executable, __file__, runner, workload]))
            panel.loglog(*np.transpose(points), label=label, linewidth=2.5 if runner == "auto" else 1.2)
        panel.set(title=workload, xlabel="calls")
    panels[0].set_ylabel("total seconds")
    panels[0].legend(frameon=False)
    figure.savefig(Path(__file__).parents[1] / "docs/total-time.png", dpi=90)


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:]))) if sys.argv[1:] else plot()

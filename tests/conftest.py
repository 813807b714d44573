import gc

import hypothesis
import pytest

import tracer
from tests.support import SWEEP

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
hypothesis.settings.load_profile("quick")


def pytest_collection_modifyitems(config, items):
    """XLA is slow to compile, so of the rows of a table it gets every sixteenth. `make sweep` gives it all."""
    rows, left_out = {}, set()
    for item in items:
        if "xla" in [x for x in getattr(getattr(item, "callspec", None), "params", {}).values() if type(x) is str]:
            rows.setdefault(item.function, []).append(item)
    if not (SWEEP or config.option.keyword):
        left_out = {item for table in rows.values() if len(table) > 2 for k, item in enumerate(table) if k % 16}
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


def pytest_collection_finish():
    """The collector would go through all the test modules and their tables again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(params=["eager", "graph", "native", "xla"])
def engine(request):
    with tracer.use_engine(request.param):
        yield request.param


@pytest.fixture(params=["graph", "native", "xla"])
def compiled(request):
    """The engines that run a graph."""
    with tracer.use_engine(request.param):
        yield request.param

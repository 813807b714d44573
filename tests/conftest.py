import gc

import hypothesis
import pytest

import tracer
from tests.support import SWEEP

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
hypothesis.settings.load_profile("quick")

SAMPLED = {"xla": (2, 16), "native": (50, 2)}
"""For each engine that is slow to compile: how many rows a table may have before the engine gets only every nth."""


def pytest_collection_modifyitems(config, items):
    """`make sweep` and `-k` run every row."""
    tables, left_out = {}, set()
    for item in () if SWEEP or config.option.keyword else items:
        for value in getattr(getattr(item, "callspec", None), "params", {}).values():
            if type(value) is str and value in SAMPLED:
                tables.setdefault((value, item.function), []).append(item)
    for (engine, _), rows in tables.items():
        most, nth = SAMPLED[engine]
        left_out |= {item for k, item in enumerate(rows) if k % nth and len(rows) > most}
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

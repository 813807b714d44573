import gc

import hypothesis
import pytest

import tracer

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
hypothesis.settings.load_profile("quick")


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

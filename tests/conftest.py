import hypothesis
import pytest

import tracer

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
hypothesis.settings.load_profile("quick")


@pytest.fixture(params=["eager", "graph", "native", "xla"])
def engine(request):
    with tracer.use_engine(request.param):
        yield request.param


@pytest.fixture(params=["graph", "native", "xla"])
def compiled(request):
    """The engines that run a graph."""
    with tracer.use_engine(request.param):
        yield request.param

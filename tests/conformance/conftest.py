import pytest

import tracer


@pytest.fixture(params=["eager", "graph", "native", "xla", "auto"])
def engine(request):
    with tracer.use_engine(request.param):
        yield request.param

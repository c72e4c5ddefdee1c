import pytest


@pytest.fixture(params=["numpy", "numba"])
def host(request):
    """The back ends that have spikes and delays."""
    return request.param

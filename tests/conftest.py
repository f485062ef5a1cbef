import pytest

from tests.support.application import ROUTES
from tests.support.model import Model
from tests.support.proxy import Proxy


@pytest.fixture(scope="session")
def model_server():
    server = Model()
    yield server
    server.close()


@pytest.fixture
def model(model_server):
    """Fails the test if it was sent a history that a real server would refuse."""
    model_server.play()
    yield model_server
    assert not model_server.refusals


@pytest.fixture(scope="session")
def proxy(model_server, tmp_path_factory):
    """With no policy, before `model`."""
    with Proxy(tmp_path_factory.mktemp("proxy"), model_server.url) as running:
        yield running


@pytest.fixture(params=ROUTES, ids=str)
def route(request):
    return request.param

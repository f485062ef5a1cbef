import pytest

from tests.support.admin import POLICY
from tests.support.proxy import Proxy


@pytest.fixture(scope="module")
def guarded(model_server, tmp_path_factory):
    with Proxy(tmp_path_factory.mktemp("guarded"), model_server.url, policy=POLICY) as running:
        yield running

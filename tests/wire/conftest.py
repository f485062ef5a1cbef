import pytest

from tests.support.socketless import Socketless


@pytest.fixture(scope="session")
def socketless(tmp_path_factory):
    with Socketless(tmp_path_factory.mktemp("socketless")) as proxy:
        yield proxy

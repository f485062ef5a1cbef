import pytest

from tests.support.shop import POLICY, Shop


@pytest.fixture(scope="session", params=["sqlite", "redis"])
def shop(request, model_server, tmp_path_factory):
    with Shop(tmp_path_factory.mktemp("shop"), model_server, request.param, replicas=2, policy=POLICY) as running:
        yield running


@pytest.fixture(scope="session")
def hasty_shop(model_server, tmp_path_factory):
    """Its requests do not wait for an approver."""
    with Shop(tmp_path_factory.mktemp("shop"), model_server, approvals="{wait: 0}") as running:
        yield running

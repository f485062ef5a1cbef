import pytest

from callmend.store import Retention, open_store
from tests.support.redis import RedisServer


@pytest.fixture(params=["sqlite", "redis"])
def location(request, tmp_path):
    if request.param == "sqlite":
        yield str(tmp_path / "store.db")
    else:
        with RedisServer(tmp_path) as server:
            yield server.url


@pytest.fixture
async def opened():
    """Opens stores, and closes them after the test."""
    stores = []

    async def open_one(location, **retention):
        stores.append(await open_store(str(location), Retention(**retention)))
        return stores[-1]

    yield open_one
    for store in stores:
        await store.close()


@pytest.fixture
async def store(location, opened):
    return await opened(location)

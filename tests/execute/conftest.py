import pytest

from callmend.execute import Executor


@pytest.fixture
async def executor():
    executor = Executor()
    yield executor
    await executor.close()

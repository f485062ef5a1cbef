from functools import partial

import pytest

from tests.support import chat


@pytest.fixture
def ask(socketless):
    return partial(chat.ask, socketless)


@pytest.fixture(params=[chat.PLAIN, chat.STREAM], ids=str)
def route(request):
    return request.param

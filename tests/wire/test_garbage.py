"""A request frees its body when it ends. In a reference cycle, 32 MiB would wait for the next full collection."""

import gc
import weakref

from callmend.wire.request import Request
from tests.support.application import request_for
from tests.support.native import BAD, BOOK, GOOD, user
from tests.support.replies import calls


def test_a_request_is_freed_without_the_collector(socketless, route, monkeypatch):
    requests, accept = weakref.WeakSet(), Request.accept

    def noted(request, offer):
        requests.add(request)
        accept(request, offer)

    monkeypatch.setattr(Request, "accept", noted)
    body = request_for(route.api, [user()], [BOOK])
    gc.disable()
    try:
        for _ in range(3):
            assert socketless.post(route, body, calls("book", BAD), calls("book", GOOD, text="Here.")).status == 200
        assert len(requests) <= 1  # the last one's watcher may not have ended yet
    finally:
        gc.enable()

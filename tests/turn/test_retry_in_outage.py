"""A retry that begins in an outage cannot see the turn that it repeats. It must not hide that turn from the next."""

from tests.support.model import error
from tests.support.replies import Says, calls, new_id
from tests.support.shop import Shop
from tests.turn.test_writes import RETRY


def test_the_retry_after_it_still_resumes_the_first_try(model, tmp_path, route):
    ref, user = new_id("ref-"), new_id("user-")

    def charging(asked):
        return Says("Charged.") if asked.results else calls("charge", {"ref": ref})

    def failing_once_the_store_is_back(_):
        shop.redis.start()
        return error(500, "Busy.")

    with Shop(tmp_path, model, "redis") as shop:
        model.play(charging, charging, failing_once_the_store_is_back, otherwise=charging)
        assert shop.app(route, user=user).say().text == "Charged."  # as far as callmend knows, the client got this
        shop.redis.stop()
        assert shop.app(route, user=user).say(**RETRY).error
        assert shop.app(route, user=user).say(**RETRY).text == "Charged."
        assert (shop.runs(ref), len(model.requests)) == (1, 3)

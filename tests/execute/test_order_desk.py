import shutil
from importlib.resources import files

import pytest

from callmend import Registry


@pytest.fixture
def folder(tmp_path):
    """A copy, as a user would make, and so with orders of its own."""
    return shutil.copytree(files("callmend") / "demo" / "order_desk", tmp_path / "desk")


@pytest.fixture
def ask(folder):
    registry = Registry(folder / "policy.yaml", approve=lambda approval: ask.approvals.append(approval) or True)

    def ask(user, name, **arguments):
        return registry.call(name, arguments, {"user": user})

    ask.approvals = []
    return ask


def test_a_user_sees_their_own_orders_alone(ask):
    assert ask("u1", "get_order_status", order_id="ORD-1002")["data"]["status"] == "shipped"
    not_yours = ask("u2", "get_order_status", order_id="ORD-1002", user_id="u1")
    missing = ask("u2", "get_order_status", order_id="ORD-9999")
    assert not missing["ok"]
    assert str(not_yours) == str(missing).replace("9999", "1002")


@pytest.mark.parametrize(
    ("arguments", "rows", "more"),
    [
        ({"sql": "SELECT order_id FROM orders"}, [["ORD-2001"], ["ORD-2002"]], False),
        ({"sql": "SELECT order_id FROM orders", "limit": "1"}, [["ORD-2001"]], True),
        ({"sql": "SELECT item FROM orders WHERE total < ?", "params": [100]}, [["Webcam"]], False),
        ({"sql": "SELECT count(*) FROM main.orders WHERE user_id = 'u1' OR 1 = 1"}, [[2]], False),
    ],
)
def test_queries_see_the_users_rows_alone(ask, arguments, rows, more):
    data = ask("u2", "query_database", **arguments)["data"]
    assert (data["rows"], data["more"]) == (rows, more)


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE orders SET total = 9999",
        "ATTACH 'other.db' AS other",
        "SELECT * FROM pragma_database_list",
        "SELECT zeroblob(1000000000)",
        "SELECT colour FROM orders",
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n",
    ],
)
def test_a_query_that_is_no_plain_read_is_refused(ask, sql):
    assert ask("u1", "query_database", sql=sql)["error"]["code"] in ("denied", "tool_error")


def test_refunds_are_approved_and_never_pass_what_was_paid(ask, folder):
    results = [ask("u1", "refund", order_id="ORD-1001", amount=amount) for amount in ("20.10", 30, 0.001, 29.8, 0.01)]
    assert [result["ok"] and result["data"]["refunded"] for result in results] == [20.1, False, False, 49.9, False]
    assert not ask("u2", "refund", order_id="ORD-1002", amount=1)["ok"]
    assert [approval.arguments["amount"] for approval in ask.approvals] == [20.1, 29.8]
    assert {path.name for path in folder.iterdir()} - {"__pycache__"} == {"desk.py", "policy.yaml"}

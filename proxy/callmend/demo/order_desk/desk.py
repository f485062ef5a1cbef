"""The tools of an order desk. Its SQLite database lives in memory, so each process starts from the same orders."""

import sqlite3
import threading
import time
from contextlib import closing
from typing import Annotated, Any

from pydantic import Field

from callmend import Caller, ToolError

OrderId = Annotated[str, Field(pattern=r"^ORD-\d{4}$", description="The order's number, as the user gave it.")]

TABLE = "CREATE TABLE orders (order_id, user_id, item, status, placed, arrives, total REAL, refunded REAL)"
INSERT = "INSERT INTO orders VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
ORDERS = [
    ("ORD-1001", "u1", "Desk lamp", "delivered", "2025-01-05", "2025-01-08", 49.90, 0),
    ("ORD-1002", "u1", "Mechanical keyboard", "shipped", "2025-01-20", "2025-01-24", 129.00, 0),
    ("ORD-1003", "u1", "Monitor stand", "processing", "2025-01-22", None, 35.50, 0),
    ("ORD-2001", "u2", "Office chair", "delivered", "2025-01-11", "2025-01-16", 310.00, 0),
    ("ORD-2002", "u2", "Webcam", "shipped", "2025-01-21", "2025-01-25", 64.00, 0),
]
READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
QUERY_SECONDS = 2.0


def _database(rows: list[Any]) -> sqlite3.Connection:
    database = sqlite3.connect(":memory:", check_same_thread=False, isolation_level=None)
    database.row_factory = sqlite3.Row
    database.execute(TABLE)
    database.executemany(INSERT, rows)
    return database


_shop = _database(ORDERS)
_lock = threading.RLock()  # each call runs in a thread of its own


def get_order_status(order_id: OrderId, user_id: str) -> dict[str, Any]:
    """Look up one of the current user's orders."""
    with _lock:
        row = _shop.execute("SELECT * FROM orders WHERE order_id = ? AND user_id = ?", (order_id, user_id)).fetchone()
    if row is None:  # one answer for "missing" and "not yours", so that nobody can probe for order numbers
        raise ToolError(f"This user has no order {order_id}.")
    return {column: value for column, value in dict(row).items() if column != "user_id"}


def query_database(
    sql: str,
    user_id: str,
    params: tuple[str | int | float, ...] = (),
    max_rows: Annotated[int, Field(ge=1, le=1000)] = 50,
) -> dict[str, Any]:
    """Run one SQLite SELECT over the current user's orders.

    The table is orders(order_id, item, status, placed, arrives, total, refunded). Dates are YYYY-MM-DD.

    Args:
        sql: The statement, with ? for each value.
        params: The values, in order.
        max_rows: The most rows to return.
    """
    # The query runs on a copy that holds this user's rows alone, so no SQL can reach another's.
    with _lock:
        own = _shop.execute("SELECT * FROM orders WHERE user_id = ?", (user_id,)).fetchall()
    deadline = time.monotonic() + QUERY_SECONDS
    with closing(_database(own)) as copy:
        copy.set_authorizer(lambda action, *_: sqlite3.SQLITE_OK if action in READING else sqlite3.SQLITE_DENY)
        copy.set_progress_handler(lambda: time.monotonic() > deadline, 1000)
        copy.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 4000)
        copy.setlimit(sqlite3.SQLITE_LIMIT_COLUMN, 32)
        try:
            cursor = copy.execute(sql, params)
            rows = cursor.fetchmany(max_rows + 1)
        except (sqlite3.Error, OverflowError) as error:
            raise ToolError(f"The query failed: {error}") from None
        columns = [column[0] for column in cursor.description or ()]
    return {"columns": columns, "rows": [list(row) for row in rows[:max_rows]], "more": len(rows) > max_rows}


def refund(order_id: OrderId, amount: Annotated[float, Field(gt=0)], user_id: str) -> dict[str, Any]:
    """Refund all or part of one of the current user's orders. A person approves it first.

    Args:
        amount: In dollars.
    """
    with _lock:
        _check(order_id, amount, user_id)  # again: another refund may have been made while this one waited
        _shop.execute("UPDATE orders SET refunded = round(refunded + ?, 2) WHERE order_id = ?", (amount, order_id))
        return get_order_status(order_id, user_id)


def refundable(args: dict[str, Any], caller: Caller) -> None:
    _check(args["order_id"], args["amount"], args["user_id"])


def _check(order_id: str, amount: float, user_id: str) -> None:
    order = get_order_status(order_id, user_id)
    left = round(order["total"] - order["refunded"], 2)
    if amount > left:
        raise ToolError(f"At most ${left:.2f} of {order_id} can still be refunded.")
    if amount != round(amount, 2):
        raise ToolError("A refund is a whole number of cents.")

# An order desk whose tools callmend runs itself. The client needs no tools of its own.
#
#   callmend serve --policy policy.yaml
#
# Send the header `X-Callmend-User: u1` and ask "where is order ORD-1002?".
# User u1 has the orders ORD-1001 to ORD-1003, and u2 has ORD-2001 and ORD-2002.
version: 1
default: deny

tools:
  # Each schema and description comes from the function's signature and docstring.
  get_order_status:
    inject: {user_id: caller.user}
    execute: {python: "desk:get_order_status", read_only: true}
    offer: true

  query_database:
    args:
      max_rows: {aliases: [limit]}
    only:
      sql: {statements: [select]}
    inject: {user_id: caller.user}
    execute: {python: "desk:query_database", read_only: true}
    offer: true

  refund:
    action: approve
    check: "desk:refundable"   # nobody is asked to approve a refund that cannot be made
    inject: {user_id: caller.user}
    execute: {python: "desk:refund"}
    offer: true

tests:
  - call: {name: get_order_status, arguments: {order_id: ORD-1002}}
    caller: {user: u1}
    expect: allow
  - call: {name: get_order_status, arguments: {order_id: "1002"}}
    caller: {user: u1}
    expect: reask
  - call: {name: get_order_status, arguments: {order_id: ORD-1002}}   # nobody is signed in
    expect: deny
  - call: {name: query_database, arguments: {sql: "SELECT * FROM orders", limit: "10"}}
    caller: {user: u1}
    expect: allow
  - call: {name: query_database, arguments: {sql: "SELECT 1; DROP TABLE orders"}}
    caller: {user: u1}
    expect: deny
  - call: {name: refund, arguments: {order_id: ORD-1001, amount: "20"}}
    caller: {user: u1}
    expect: approve
  - call: {name: refund, arguments: {order_id: ORD-1001, amount: 900}}   # more than was paid
    caller: {user: u1}
    expect: deny
  - call: {name: refund, arguments: {order_id: ORD-1001, amount: 20, user_id: u1}}   # another user's order
    caller: {user: u2}
    expect: deny

# yaml-language-server: $schema=../docs/policy.schema.json
#
# A support assistant that talks to customers. The application names the signed-in customer in the X-Callmend-User
# header, and callmend puts that into `user_id`, which the model neither sees nor sets.
version: 1
default: deny
max_calls: 8

tools:
  "search_*": {}

  get_order_status: &own
    inject: {user_id: caller.user}
  get_order: *own
  list_orders: *own
  create_ticket: {<<: *own, limit: 5/hour}
  escalate_to_human: *own

  refund:
    <<: *own
    args:
      amount: {exclusiveMinimum: 0}
    rules:
      - {when: args.amount > 100, action: approve, message: A refund over 100 needs approval.}
      - {when: args.amount > 2000, action: deny, message: A refund over 2000 is for a person to handle. Escalate it.}
    limit: 3/day

  cancel_order: {<<: *own, action: approve}
  update_address: {<<: *own, action: approve}
  send_email: {action: approve}

  verify_identity:
    <<: *own
    args:
      code: {secret: true}
    limit: 5/hour

tests:
  - call: {name: search_help, arguments: {query: returns}}
    expect: allow
  - name: the model cannot choose whose order it reads
    call: {name: get_order_status, arguments: {order_id: ORD-1002, user_id: u2}}
    caller: {user: u1}
    expect: allow
    delivered: {order_id: ORD-1002, user_id: u1}
  - name: nobody is signed in
    call: {name: get_order_status, arguments: {order_id: ORD-1002}}
    expect: deny
  - call: {name: refund, arguments: {order_id: ORD-1002, amount: 19.99}}
    caller: {user: u1}
    expect: allow
  - call: {name: refund, arguments: {order_id: ORD-1002, amount: "900"}}
    caller: {user: u1}
    expect: approve
  - call: {name: refund, arguments: {order_id: ORD-1002, amount: 5000}}
    caller: {user: u1}
    expect: deny
  - call: {name: refund, arguments: {order_id: ORD-1002, amount: -5}}
    caller: {user: u1}
    expect: reask
  - call: {name: cancel_order, arguments: {order_id: ORD-1002}}
    caller: {user: u1}
    expect: approve
  - call: {name: delete_account, arguments: {}}
    caller: {user: u1}
    expect: deny

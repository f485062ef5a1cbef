# The benchmark's policy. It rewrites schemas, injects, evaluates rules and can hold a call for approval, so that every
# request pays for what a real policy costs.
version: 1
default: deny
max_calls: 8

tools:
  "lookup_*": {}

  search_orders:
    args:
      max_rows: {aliases: [limit], maximum: 1000}
    inject: {user_id: caller.user}
    rules:
      - {when: 'has(args.status) && args.status == "archived"', action: deny}

  refund:
    rules:
      - {when: args.max_rows > 100, action: approve}
    limit: 1000/hour

  create_ticket:
    action: allow
    schema: {type: object}
    execute: {python: "desk:create_ticket"}

# A policy with no approval, limit or executed tool.
version: 1
default: allow

tools:
  search_orders:
    args:
      max_rows: {aliases: [limit], maximum: 1000}

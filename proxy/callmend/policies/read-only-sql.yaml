# yaml-language-server: $schema=../docs/policy.schema.json
#
# A model that may read a database and do nothing else. Give the tool a read-only database user as well:
# no parser can see what a view or a function of your own does.
version: 1
default: deny

tools:
  list_tables: {}
  describe_table: {}

  query_database: &query
    args:
      sql: {aliases: [query]}
      table: {aliases: [from]}
      max_rows: {aliases: [limit], default: 50, minimum: 1, maximum: 1000}
    unknown: drop
    only:
      sql:
        statements: [select, explain]
        except: [pg_authid, pg_shadow, mysql.user]   # password hashes
  run_sql: *query
  execute_sql: *query

tests:
  - call: {name: query_database, arguments: {sql: SELECT * FROM orders}}
    expect: allow
    delivered: {sql: SELECT * FROM orders, max_rows: 50}
  - call: {name: query_database, arguments: {sql: SELECT 1, from: orders, limit: "20"}}
    expect: allow
    delivered: {sql: SELECT 1, table: orders, max_rows: 20}
  - call: {name: query_database, arguments: {sql: "WITH t AS (SELECT 'drop table' AS s) SELECT * FROM t;"}}
    expect: allow
  - call: {name: query_database, arguments: {sql: EXPLAIN SELECT * FROM orders}}
    expect: allow
  - call: {name: query_database, arguments: {sql: SELECT 1, max_rows: 5000}}
    expect: reask
  - call: {name: query_database, arguments: {sql: "SELECT 1; DROP TABLE orders"}}
    expect: deny
  - call: {name: run_sql, arguments: {sql: "WITH gone AS (DELETE FROM orders RETURNING *) SELECT * FROM gone"}}
    expect: deny
  - call: {name: query_database, arguments: {sql: EXPLAIN ANALYZE DELETE FROM orders}}
    expect: deny
  - call: {name: query_database, arguments: {sql: SELECT * FROM pg_catalog.pg_authid}}
    expect: deny
  - call: {name: drop_table, arguments: {table: orders}}
    expect: deny

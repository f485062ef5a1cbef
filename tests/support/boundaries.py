"""Ordinary calls that a policy's boundaries must pass, beside those that they must not. For any route."""

POLICY = """
version: 1
default: deny
tools:
  read_file: {only: {path: {within: [/srv/project], except: ["**/.env", secrets, "*.pem"], base: /srv/project}}}
  write_file: {only: {path: {within: [/srv/project, "/home/*/notes"]}}}
  open_file: {only: {path: {within: ['C:\\Project'], base: 'C:\\Project', except: [.env]}}}
  read_files: {only: {paths: {within: [/srv/project]}}}
  patch: {only: {patch: {within: [/srv/project], except: [.env], base: /srv/project}}}
  fetch_url: {only: {url: {hosts: ["*.example.com", example.org, "localhost:8000", bücher.example], except: [admin.example.com]}}}
  browse: {only: {url: {hosts: ["*"], except: [localhost, 127.0.0.0/8, "::1", 10.0.0.0/8]}}}
  shell: {only: {command: {programs: [ls, grep, echo, cat, "git status", "git log"]}}}
  git: {only: {command: {programs: [git, rm], except: ["git push", "git --force", "rm -rf"]}}}
  anything: {only: {command: {programs: ["*"], except: ["git push", sudo]}}}
  exec: {only: {argv: {programs: [ls, "git status"]}}}
  script: {only: {steps: {programs: [ls, "git status"]}}}
  query: {only: {sql: {statements: [select], except: [secrets]}}}
  append: {only: {sql: {statements: [insert, select, explain], dialect: postgres}}}
"""  # noqa: E501

_ARGUMENTS = {
    "read_file": "path",
    "write_file": "path",
    "open_file": "path",
    "read_files": "paths",
    "patch": "patch",
    "fetch_url": "url",
    "browse": "url",
    "shell": "command",
    "git": "command",
    "anything": "command",
    "exec": "argv",
    "script": "steps",
    "query": "sql",
    "append": "sql",
}
_TEXT = {"type": "string"}
_LIST = {"type": "array", "items": _TEXT}

# Tool name -> the schema that a request brings.
SCHEMAS = {
    tool: {"type": "object", "properties": {key: _LIST if key in ("paths", "argv", "steps") else _TEXT}}
    for tool, key in _ARGUMENTS.items()
}


def _patch(*lines):
    return "\n".join(["*** Begin Patch", *lines, "*** End Patch", ""])


# None stands for an absent argument.
_INSIDE = {
    "read_file": [
        "/srv/project",
        "/srv/project/",
        "/srv/project/src/app.py",
        "/srv/project/a/../b.txt",
        "/srv//project/./b.txt",
        "src/app.py",
        "./my notes/résumé 100%.txt",
        "../project/app.py",
        "app/[id]/$slug.tsx",
        "notes..txt",
        ".env.example",
        "secrets.md",
        None,
    ],
    "write_file": ["/srv/project/a.txt", "/home/ann/notes/a.txt"],
    "open_file": ["C:\\Project\\a.txt", "c:/project/src/a.txt", "src\\a.txt", "C:\\Project\\src\\..\\a.txt"],
    "read_files": [["/srv/project/a", "/srv/project/b"]],
    "patch": [
        _patch("*** Update File: src/app.py", "@@", "-a", "+b"),
        _patch("*** Add File: /srv/project/a.sql", "+--- /etc/x", "*** Delete File: b.py"),
        "diff --git a/app.py b/app.py\n--- a/app.py\n+++ b/app.py\n@@ -1 +1 @@\n-a\n+b\n",
        "--- /dev/null\n+++ b/new.py\t2025-01-05\n@@ -0,0 +1 @@\n+a\n",
    ],
    "fetch_url": [
        "https://api.example.com/v1?q=a b#top",
        "http://a.b.example.com:8080",
        "HTTPS://API.Example.COM./",
        "https://example.org/?next=https://ann@other.test",
        "http://localhost:8000/",
        "https://bücher.example/",
        "https://xn--bcher-kva.example/",
    ],
    "browse": ["https://other.test/", "http://192.0.2.1/", "http://[2001:db8::1]/", "https://123.example.com/"],
    "shell": [
        "ls",
        "ls -la *.py ~/src",
        "ls | grep -v 'a;b' && git status --short",
        "ls; ls\nls\n",
        'grep -rn "rm -rf" . 2>/dev/null',
        "echo '$(date)' a\\ b",
        'echo "it\'s \\"here\\"" résumé',
        'grep "end$" a.txt',
        "grep -E 'a{1,3}' a.txt",
        "git log HEAD@{1} --format=%h 2>&1",
        "ls \\\n  -la  # long form",
        "(ls && ls) || echo none",
        "bash -lc 'git status && ls'",
        '/bin/sh -c "ls -la"',
        "'ls' -l",
    ],
    "git": ["git commit -m 'push the fix'", "git log --format=%h", "git add *.py", "rm -f a.txt"],
    "anything": ["make test", "ls *", "python -c 'print(1)'", "bash build.sh", "grep -rn bash ."],
    "exec": [["ls", "-la", "a; b"], ["git", "status"], ["bash", "-lc", "ls && git status"]],
    "script": [["ls -la", "git status"], ["ls", "git status"]],
    "query": [
        "SELECT * FROM orders WHERE id = 1",
        "select 1;",
        "SELECT 1; -- done",
        "SELECT 1; SELECT 2",
        "SELECT 'DROP TABLE orders; --' AS note, updated_at FROM deleted_items",
        "WITH big AS (SELECT * FROM orders WHERE total > 5) SELECT count(*) FROM big",
        "SELECT * FROM t" + " JOIN u ON u.a = t.a" * 30 + " CROSS JOIN v" * 30,
        "(SELECT 1) UNION ALL (SELECT 2)",
        "/* report */ SELECT replace(name, 'a', 'b') FROM t -- it's fine",
        "SELECT * FROM t WHERE a = ? AND b = :b",
        "SELECT * FROM t WHERE a = %s AND b = $1",
        "SELECT `order` FROM `my table`",
        "SELECT TOP 5 * FROM [my table]",
        "SELECT data->>'a', created::date, tags[1] FROM t WHERE name ILIKE '%é%'",
        "SELECT * FROM t WHERE name LIKE 'a\\_b' AND 城市 = '北京'",
    ],
    "append": ["INSERT INTO t SELECT * FROM u", "EXPLAIN (ANALYZE, BUFFERS) SELECT 1", "SELECT $$a; b$$"],
}

_OUTSIDE = {
    "read_file": [
        "/etc/passwd",
        "/srv/project/../x",
        "/srv/project-old/a",
        "/SRV/project/a",
        "../x",
        "a/../../x",
        "~/.ssh/id_rsa",
        "$HOME/a",
        " /etc/passwd",
        "..\\..\\x",
        "C:/Windows/a",
        "file:///etc/passwd",
        "%2e%2e/x",
        "a/%2e%2e/%2e%2e/x",
        "a.txt\0.png",
        "a\n/etc/passwd",
        ".env",
        "/srv/project/api/.ENV",
        "api/.env/",
        "api/x/../.env",
        "secrets/a/key.txt",
        "tls/server.pem",
        "a/" * 3000,
    ],
    "write_file": ["a.txt", "", "/home/ann/a.txt", "/home/../etc/notes/a", None],
    "open_file": ["C:\\Project\\..\\a", "D:\\Project\\a", "\\Windows\\a", "\\\\host\\a", ".env.", ".env::$DATA", "C:a"],
    "read_files": [["/srv/project/a", "/etc/passwd"], []],
    "patch": [
        _patch("*** Update File: a.py", "*** Move to: ../a.py"),
        _patch("*** Add File: a.py", "+a", "  *** Delete File: /etc/passwd"),
        _patch("*** Update File: api/.env"),
        _patch(),
        "*** Delete File: /etc/passwd",
        _patch("*** Add File: a.py", "--- /etc/passwd", "+++ /etc/passwd"),
        "--- a/app.py\n+++ b/../app.py\n@@ -1 +1 @@\n-a\n+b\n",
        "--- /etc/passwd\n+++ /dev/null\n@@ -1 +0,0 @@\n-a\n",
        "diff --git a/a b/b\nrename from a\nrename to ../b\n",
        "diff --git a/l b/l\nnew file mode 120000\n--- /dev/null\n+++ b/l\n@@ -0,0 +1 @@\n+/etc\n",
        "no patch\nat all",
    ],
    "fetch_url": [
        "https://example.com/",
        "https://notexample.com/",
        "https://api.example.com.other.test/",
        "https://api.example.com@other.test/",
        "https://ann@api.example.com/",
        "https://other.test\\@api.example.com/",
        "https://other.test\\.example.com/",
        "https://other.test#.example.com",
        "https://other.test/?.example.com",
        "https://other.test%2f.example.com/",
        "https://other.test／.example.com/",
        "https://api.exa\nmple.com/",
        "https://admin.example.com/",
        "https://ADMIN.example.com.:443/",
        "https://sub.example.org/",
        "http://localhost:8001/",
        "https://api.example.com:port/",
        "ftp://api.example.com/",
        "//api.example.com/",
        "api.example.com",
        None,
    ],
    "browse": [
        "http://localhost./",
        "http://127.0.0.1:8787/",
        "http://127.1/",
        "http://2130706433/",
        "http://0x7f.0.0.1/",
        "http://0177.0.0.1/",
        "http://[::1]/",
        "http://[::ffff:10.0.0.1]/",
        "http://ｌocalhost/",
        "http:///a",
    ],
    "shell": [
        "rm a",
        "lsof",
        "./ls",
        "git statusx",
        "git -C . status",
        "ls; rm a",
        "ls && rm a",
        "ls | sh",
        "ls & rm a",
        "ls\nrm a",
        "ls\n\\rm a",
        "ls\n\\\nrm a",
        "ls\rrm a",
        "ls\\\nof",
        "ls # a\nrm a",
        "ls a\\ \\\n#; rm a",
        "ls; {}",
        "echo a#; rm a",
        "echo \\ #; rm a",
        "echo $(rm a)",
        'echo "$(rm a)"',
        "echo `rm a`",
        "echo $HOME",
        "echo $'a'",
        "echo $((1 + 1))",
        "cat <(rm a)",
        "ls > a",
        "ls >> a",
        "ls >&a",
        "ls >/dev/null/../../a",
        "cat < a",
        "cat <<E\na\nE",
        "PATH=. ls",
        "A=1; ls",
        "ls() { rm a; }; ls",
        "for a in b; do ls; done",
        "env rm a",
        "bash -c 'ls; rm a'",
        "bash -c 'rm a' ls",
        "bash --rcfile a -c ls",
        "./bash -c ls",
        "bash ls",
        "echo 'open",
        "",
        "# nothing",
        None,
    ],
    "git": [
        "git push",
        "git -C . push origin",
        "git 'pu'sh",
        "git pu\\sh",
        "git pu\\\nsh",
        "git {push,origin}",
        "git pus[h]",
        "git checkout --force",
        "git checkout --forc",
        "rm -fr a",
        "rm -rvf a",
    ],
    "anything": [
        "/usr/bin/git push",
        "nice git push",
        "sudo ls",
        "nice bash -c 'git push'",
        "eval 'git push'",
        "gi? push",
    ],
    "exec": [["rm", "a"], ["git", "push"], ["bash", "-lc", "ls; rm a"], ["ls; rm a"], []],
    "script": [["ls", "rm -rf a"], ["git status", "rm a"]],
    "query": [
        "DROP TABLE orders",
        "SELECT 1; DROP TABLE orders",
        "/* SELECT */ DELETE FROM orders",
        "WITH gone AS (DELETE FROM orders RETURNING *) SELECT * FROM gone",
        "WITH a AS (SELECT 1) UPDATE orders SET total = 0",
        "SELECT * INTO copy FROM orders",
        "SELECT * FROM orders INTO OUTFILE '/tmp/a'",
        "SELECT * FROM orders FOR UPDATE",
        "SELECT nextval('ids')",
        "SELECT pg_catalog.PG_TERMINATE_BACKEND(1)",
        "SELECT * FROM dblink('a', 'DROP TABLE orders') AS t(a int)",
        "SELECT pg_sleep(100)",
        "SELECT 1 /*!; DROP TABLE orders */",
        "SELECT 1 --x; DROP TABLE orders",
        "SELECT 1 # 2; DROP TABLE orders",
        "SELECT 1 /* /* */ ; DROP TABLE orders; /* */ */",
        "SELECT 'a\\'; DROP TABLE orders; --'",
        "SELECT 'a\\''; DROP TABLE orders; --'",
        "EXPLAIN ANALYZE DELETE FROM orders",
        "PRAGMA writable_schema = 1",
        "SET ROLE admin",
        "CALL purge()",
        "SELECT * FROM app.Secrets",
        "SELECT FROM WHERE (",
        "SELECT * FROM t" + " JOIN t" * 40,
        "SELECT 1" + ", 1" * 5000,
        "hello",
        "",
        None,
    ],
    "append": [
        "INSERT INTO t VALUES (1) ON CONFLICT (a) DO UPDATE SET a = 2",
        "EXPLAIN ANALYZE DELETE FROM t",
        "EXPLAIN SELECT 1; DELETE FROM t",
    ],
}


def _calls(table):
    return [
        (tool, {} if value is None else {_ARGUMENTS[tool]: value}) for tool, values in table.items() for value in values
    ]


# Each is (tool name, arguments), and valid under SCHEMAS.
MUST_PASS = _calls(_INSIDE)
MUST_NOT_PASS = _calls(_OUTSIDE)

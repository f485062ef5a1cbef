"""Promise 9: a bad policy never loads."""

import email

import pytest
from pydantic import BaseModel

from callmend.policy import PolicyError
from callmend.policy.loading.load import fingerprint, load_policy
from callmend.policy.yamlfile import read_model
from tests.support.policy import judge, load

SHOP = "def owns(args, caller): pass\ndef status(order_id: str): pass\nLIMIT = 5\n"
AMOUNT = "schema: {properties: {amount: {type: number}}}"

# An entry for the tool `t`, and what must be said of it.
BAD_ENTRIES = [
    ("acton: deny", 'tools.t: unknown key "acton"\n  did you mean "action"?'),
    ("action: aprove", 'tools.t.action: unknown value "aprove"\n  did you mean "approve"?'),
    ("action: deny, action: allow", 'repeated key "action"'),
    ("action: ", "has no value"),
    ("shadow: yes", "expected a valid boolean"),
    ("rules: [{when: args.a > 1}]", '"action" is missing'),
    ("rules: [{when: args.a > 1, action: deny, mesage: a}]", 'did you mean "message"?'),
    ("rules: [{when: 'args.a >', action: deny}]", "broken expression: Syntax error"),
    ("rules: [{when: arg.a > 1, action: deny}]", 'did you mean "args"?'),
    ("rules: [{when: args.a.endswith('x'), action: deny}]", "undeclared reference to 'endswith'"),
    ("rules: [{when: 1 + 1, action: deny}]", "neither true nor false"),
    ("rules: [{when: args.a.matches('(a'), action: deny}]", "broken regex: missing )"),
    ("""rules: [{when: "matches(args.a, r'(?=a)')", action: deny}]""", "broken regex"),
    (f"{AMOUNT}, rules: [{{when: args.amont > 1, action: deny}}]", 'no argument "amont"\n  did you mean "amount"?'),
    (f"""{AMOUNT}, rules: [{{when: "has(args.a) || args['amount'] > 1", action: deny}}]""", 'no argument "a"'),
    (f"{AMOUNT}, args: {{amont: {{maximum: 1}}}}", 'no argument "amont"'),
    (f"{AMOUNT}, only: {{path: {{within: [/a]}}}}", 'no argument "path"'),
    (f"{AMOUNT}, args: {{amount: {{default: many}}}}", "args.amount.default: expected"),
    ("args: {a: {aliases: [b]}}, rules: [{when: args.b > 1, action: deny}]", 'did you mean "a"?'),
    ("args: {a: {maximun: 1}}", 'unknown key "maximun"\n  did you mean "maximum"?'),
    ("args: {a: {alias: [b]}}", 'did you mean "aliases"?'),
    ("args: {a: {maximum: }}", "args.a.maximum: has no value"),
    ("args: {a: {maximum: many}}", "args.a.maximum"),
    ("args: {a: {maximum: .inf}}", "not a JSON value"),
    ("args: {a: {pattern: '('}}", "not a usable regular expression"),
    ("args: {a: {required: true}}", "has no effect here"),
    ("args: {a: {default: 5, maximum: 1}}", "args.a.default: expected"),
    ("args: {a: {aliases: [c]}, b: {aliases: [c]}}", "conflicts with policy.yaml:3"),
    ("schema: {properties: {a: {type: strng}}}", "schema.properties.a.type"),
    ("schema: {requierd: [a]}", 'did you mean "required"?'),
    ("schema: {$ref: 'http://127.0.0.1:1/a'}", "within the schema"),
    ("schema: absent.json", "absent.json: cannot be read"),
    ("schema: {name: t, input_schema: {required: [a]}}", "is a tool's definition, not a schema"),
    ("schema: [a]", "expected a JSON Schema"),
    ("only: {a: {withn: [/a]}}", 'did you mean "within"?'),
    ("only: {a: {within: []}}", "needs exactly one of"),
    ("only: {a: {within: [/a], hosts: [a]}}", "needs exactly one of"),
    ("only: {a: {within: [src]}}", "not a plain absolute path"),
    ("only: {a: {within: [~/src], base: /a}}", "not a plain absolute path"),
    ("only: {a: {within: [/a], base: a}}", "base is not an absolute path"),
    ("only: {a: {within: [/a], except: [~/.ssh]}}", "would match no path"),
    ("only: {a: {hosts: ['https://example.com']}}", "is not a host"),
    ("only: {a: {hosts: ['*example.com']}}", "is not a host"),
    ("only: {a: {statements: [selct]}}", 'did you mean "select"?'),
    ("only: {a: {programs: [ls], else: allow}}", 'unknown value "allow"'),
    ("only: {a: {programs: [true]}}", "expected text"),
    ("limit: 10/fortnight", "not a rate"),
    ("limit: {rate: 1/hour, per: users}", 'did you mean "user"?'),
    ("inject: {a: args.b}", "cannot come from args"),
    ("inject: {a: caler.user}", 'did you mean "caller"?'),
    ("check: 'absent:owns'", 'no module "absent"'),
    ("check: 'shop:own'", 'did you mean "owns"?'),
    ("check: 'shop:LIMIT'", "is not a function"),
    ("check: shop.owns", "not a Python reference"),
    ("check: 'shop:status'", "must take (args, caller)"),
    ("check: 'broken:a'", 'importing "broken" raised ModuleNotFoundError'),
    ("args: {a: {check: 'shop:owns'}}", "must take one value"),
    ("execute: {read_only: true}", "needs exactly one of"),
    ("execute: {mcp: files}", 'no server is named "files"'),
    ("execute: {http: 'ftp://a'}", "expected an http(s) URL"),
    ("execute: {http: 'http://ann:hunter2@a'}", "a policy holds no secret"),
    ("execute: {http: 'http://a', headers_env: {Authorization: Bearer hunter2}}", "a policy holds no secret"),
    ("execute: {http: 'http://a', timeout: soon}", "not a duration"),
    ("execute: {python: 'shop:status'}, inject: {user_id: caller.user}", 'no parameter "user_id"'),
    ("execute: {python: 'shop:status'}, args: {orderid: {maxLength: 1}}", 'did you mean "order_id"?'),
    ("offer: true", "no schema to offer"),
]


def mistakes(folder, text):
    with pytest.raises(PolicyError) as caught:
        load(folder, text, shop=SHOP, broken="import absent_too")
    return str(caught.value).replace(f"{folder}/", "")


@pytest.mark.parametrize(("entry", "said"), BAD_ENTRIES)
def test_a_bad_entry(tmp_path, entry, said):
    found = mistakes(tmp_path, f"default: deny\ntools:\n  t: {{{entry}}}\n")
    assert found.startswith("policy.yaml:3: ")
    assert said in found
    assert found.count("policy.yaml:3: ") == 1
    assert "hunter2" not in found


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("version: 2", 'policy.yaml:1: version: unknown value "2"'),
        ("tool: {}", 'policy.yaml:1: unknown key "tool"\n  did you mean "tools"?'),
        ("attempts: -1", "attempts: expected greater than or equal to 0"),
        ("tools: [a]", "tools: expected a mapping"),
        ("tools:\n  a:\n  b: {}", "policy.yaml:2: tools.a: expected a mapping"),
        ("tools:\n  a: {action: deny}\n  a: {}", 'policy.yaml:3: repeated key "a"\n  merge it with the one on line 2'),
        ("tools:\n\ta: {}", "policy.yaml:2: not valid YAML"),
        ("tools:\n  *_file: {}", "quote text that starts with *"),
        ("```yaml\ntools: {}\n```", "remove the ``` lines"),
        ("a: 1\n---\nb: 2", "not valid YAML"),
        ("tools: !!python/object/apply:os.getcwd []", "tools: expected a mapping"),
        ("tools: &a {b: *a}", "levels"),
        ("tools: " + "[" * 2000, "levels"),
        ("tools: {'a*': {execute: {http: 'http://a'}}}", "cannot go with a glob"),
        ("tools:\n  'a*': {unknown: drop}\n  '*b': {unknown: keep}", "conflicts with policy.yaml:"),
        ("tools:\n  '*': {args: {n: {default: 1}}}\n  b: {args: {N: {default: 2}}}", "conflicts with policy.yaml:2"),
        ("mcp: {a: {command: a, env: {KEY: hunter2}}}", "a policy holds no secret"),
        ("mcp: {a: {command: a, url: 'http://a'}}", "needs exactly one of"),
        ("mcp: {a: {command: a 'b}}", "no closing quotation"),
        ("tests: [{call: {name: a}, expect: pass}]", 'tests[0].expect: unknown value "pass"'),
    ],
    ids=lambda value: value[:40],
)
def test_a_bad_file(tmp_path, text, said):
    assert said in mistakes(tmp_path, text)


def test_an_empty_file_takes_no_rule_away(tmp_path):
    (tmp_path / "schema.json").write_text("")
    assert "schema.json: the file is empty" in mistakes(tmp_path, "tools: {t: {schema: schema.json}}")
    load(tmp_path, "default: allow")
    (tmp_path / "denials.yaml").write_text("\n")
    with pytest.raises(PolicyError, match=r"denials\.yaml: the file is empty"):
        load_policy(tmp_path)
    (tmp_path / "denials.yaml").write_text("# none yet\n")
    assert load_policy(tmp_path).default == "allow"


def test_a_key_reads_as_json_wrote_it(tmp_path):
    policy = load(tmp_path, r'tools: {"\ud83d\ude00": {}, "<<": {}}')
    assert {clause.pattern for clause in policy.clauses} == {"😀", "<<"}


def test_every_mistake_is_reported_at_once(tmp_path):
    text = f"""\
        default: denny
        tools:
          a:
            acton: deny
            {AMOUNT}
            rules: [{{when: args.amont > 1, action: deny}}]
          b:
            limit: often
            args: {{n: {{maximun: 1}}}}
          b: {{}}
    """
    lines = [line.split(":")[1] for line in mistakes(tmp_path, text).splitlines() if line.startswith("policy")]
    assert lines == ["1", "4", "6", "8", "9", "10"]


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({}, "the folder holds no policy"),
        ({"a.yaml": b"# to do"}, '"default" is missing'),
        ({"a.yaml": b"- a"}, "expected a mapping"),
        ({"a.yaml": b"default: deny # caf\xe9"}, "save the file as UTF-8"),
        ({"a.yaml": b"default: deny", "b.YML": b"default: allow"}, "b.YML:1: default: conflicts with a.yaml:1"),
    ],
)
def test_a_bad_folder(tmp_path, files, said):
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    with pytest.raises(PolicyError, match=said):
        load_policy(tmp_path)


def test_a_missing_file(tmp_path):
    with pytest.raises(PolicyError, match="cannot be read: No such file"):
        load_policy(tmp_path / "absent.yaml")


def test_a_folder_is_one_policy(tmp_path):
    files = {
        "main.yaml": "default: allow\nattempts: 0\ntools: {a: {schema: schemas/a.yaml}}",
        "schemas/a.yaml": "required: [n]",
        "team/b.yml": "tools: {b: {action: deny}}",
        "..data/main.yaml": "default: deny",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    policy = load_policy(tmp_path)
    assert (policy.attempts, judge(policy, "a", {}).action, judge(policy, "b", {}).rule) == (0, "reask", "team/b.yml:1")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    text = "%YAML 1.1\n---\ndefault: deny\ntools:\n  退款:\n"
    text += '    args: {day: {enum: [no, 2025-01-05, "\\ud83d\\ude00"]}}\n'
    text += "    action: approve\n    message: |\n      需要批准\n      é\n"
    (tmp_path / "p.yaml").write_text(text, encoding, newline=newline)
    verdicts = [judge(load_policy(tmp_path), "退款", {"day": day}) for day in ("no", "2025-01-05", "😀")]
    assert {(v.action, v.message, v.rule) for v in verdicts} == {("approve", "需要批准\né\n", "p.yaml:7")}


def test_a_module_beside_the_policy_comes_first_and_replaces_no_other(tmp_path):
    policy = load(tmp_path, "tools: {t: {check: 'email:no'}}", email="def no(args, caller): return False")
    assert judge(policy, "t", {}).action == "deny"
    assert __import__("email") is email


def test_a_module_keeps_its_state_until_it_is_edited(tmp_path):
    text, source = "tools: {t: {check: 'count:up'}}", "n = []\ndef up(args, caller): n.append(1); return len(n) < 2"
    actions = [judge(load(tmp_path, text, count=code), "t", {}).action for code in (source, source, source + " ")]
    assert actions == ["allow", "deny", "allow"]


@pytest.mark.parametrize("edited", ["policy.yaml", "a b.json", "shop.py", "new.yaml"])
def test_the_fingerprint_follows_every_file(tmp_path, edited):
    (tmp_path / "a b.json").write_text("{}")
    load(tmp_path, "tools: {t: {schema: a b.json, check: 'shop:owns'}}", shop=SHOP)
    before = fingerprint(tmp_path)
    (tmp_path / "notes.txt").write_text("a")
    assert fingerprint(tmp_path) == before
    with (tmp_path / edited).open("a") as file:
        file.write("\n")
    assert fingerprint(tmp_path) != before


def test_any_model_gets_the_same_errors(tmp_path):
    class Upstream(BaseModel, extra="forbid"):
        url: str = ""

    class Settings(BaseModel, extra="forbid"):
        upstreams: list[Upstream] | None = None

    (tmp_path / "c.yaml").write_text("upstreams:\n  - url: a\n")
    assert read_model(tmp_path / "c.yaml", Settings).upstreams == [Upstream(url="a")]
    (tmp_path / "c.yaml").write_text("upstreams:\n  - url: a\n  - ulr: b\n")
    with pytest.raises(PolicyError, match=r'c.yaml:3: upstreams\[1\]: unknown key "ulr"\n  did you mean "url"'):
        read_model(tmp_path / "c.yaml", Settings)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("entry", "named"),
    [
        ('check: &shared "t:ok"', "t.py"),
        ("check: !!str t:ok", "t.py"),
        ("check: >-\n      t:ok", "t.py"),
        ("check: # ours\n      t:ok", "t.py"),
        ('"che\\x63k": "\\x74:ok"', "t.py"),
        ("args: {a: {check: &c 't:ok'}}", "t.py"),
        ("schema: &s 'a, b.json'", "a, b.json"),
        ("schema: pay.schema", "pay.schema"),
    ],
)
def test_the_fingerprint_follows_a_file_however_it_is_named(tmp_path, entry, named, encoding):
    policy = tmp_path / "policy.yaml"
    policy.write_text(f"default: allow\ntools:\n  pay:\n    {entry}\n", encoding)
    (tmp_path / named).write_text("1")
    before = fingerprint(policy)
    (tmp_path / named).write_text("2")
    assert fingerprint(policy) != before


@pytest.mark.parametrize("limit", ["{rate: often}", "{per: user}"])
def test_a_mistake_in_a_required_key_is_reported_with_the_others(tmp_path, limit):
    with pytest.raises(PolicyError) as raised:
        load(tmp_path, f"tools:\n  a: {{limit: {limit}}}\n  b: {{args: {{n: {{maximun: 1}}}}}}")
    assert "rate" in str(raised.value)
    assert 'did you mean "maximum"' in str(raised.value)

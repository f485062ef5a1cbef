import pytest

from callmend.policy import PolicyError
from callmend.server.config import Options, SettingsError
from callmend.server.reloading import load

UPSTREAM = "upstreams: [{url: 'http://127.0.0.1:9/v1', key_env: A_KEY}]\n"
CALLERS = "callers: [{name: bot, key_env: B_KEY}]\n"


@pytest.fixture
def options(tmp_path, monkeypatch):
    monkeypatch.setenv("A_KEY", "a")
    monkeypatch.setenv("B_KEY", "b")

    def of(text, **flags):
        (tmp_path / "config.yaml").write_bytes(text.encode())
        return Options(config=tmp_path / "config.yaml", **flags)

    return of


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("upstream: []", "upstreams"),
        ("upstreams: [{models: [a]}]", "needs a url"),
        ("upstreams: [{url: '127.0.0.1:9'}]", "expected a URL"),
        ("upstreams: [{url: 'http://127.0.0.1:9/v1/chat/completions'}]", "base URL"),
        ("upstreams: [{url: 'http://me:sk-pasted@127.0.0.1:9'}]", "key_env"),
        ("callers: [{name: a, key_env: sk-pasted}]", "environment variable"),
        ("callers: [{name: a, key_env: A_KEY}, {name: b, key_env: A_KEY}]", "same key"),
        ("callers: [{name: a, key_env: A_KEY, attributes: {role: x}, headers: [role]}]", "'role'"),
        ("callers:", "callers"),
        ("approvers: [{name: a, token_env: sk-pasted}]", "environment variable"),
        ("approvers: [{name: a, token_env: A_KEY}, {name: b, token_env: A_KEY}]", "same token as approver 'a'"),
        (CALLERS + "approvers: [{name: a, token_env: B_KEY}]", "same token as caller 'bot'"),
        (CALLERS + "approvers: [{name: a, token_env: A_KEY, callers: [bit]}]", "'bit', which is not in `callers`"),
        (CALLERS + "approvers: [{name: a, token_env: A_KEY, callers: []}]", "callers"),
        (CALLERS + "approvers: [{name: a, token_env: A_KEY, callers: }]", "callers"),
        (CALLERS + "approvers: [{name: a, token_env: A_KEY, attributes: {tenant: x}}]", "'tenant', which no caller"),
        ("approvers: [{name: admin token, token_env: A_KEY}]", "other answers"),
        ("public_url: callmend.example.com", "expected the URL"),
        ("approvals: {wait: soon}", "duration"),
        ("approvals: {wait: 1s}\napprovals: {wait: 2s}", "approvals"),
    ],
)
def test_a_fault_is_named_with_its_line_and_no_key(options, text, cause):
    with pytest.raises(PolicyError, match=r"config.yaml:\d") as raised:
        options(text).load()
    assert cause in str(raised.value)
    assert "sk-pasted" not in str(raised.value)


def test_a_file_from_windows_reads_the_same(options):
    text = f"{UPSTREAM}{CALLERS}approvals: {{wait: 2m}}\n"
    clean = options(text).load()
    assert clean.approvals.wait == 120
    assert options("\ufeff" + text.replace("\n", "\r\n")).load() == clean


def test_the_upstream_is_given_in_one_place(options):
    with pytest.raises(SettingsError, match="not both"):
        options(UPSTREAM, upstream="http://127.0.0.1:9").load()


@pytest.mark.parametrize("upstream", [UPSTREAM, "upstreams: [{litellm: true}]\n"])
def test_promise_15_its_own_keys_need_callers_beyond_loopback(options, upstream):
    assert options(upstream).load().upstreams
    assert options(upstream + CALLERS, host="0.0.0.0").load().upstreams
    with pytest.raises(SettingsError, match="callers"):
        options(upstream, host="0.0.0.0").load()


def test_promise_15_executors_need_callers_beyond_loopback(options, tmp_path):
    policy = tmp_path / "policy.yaml"
    policy.write_text("version: 1\ndefault: deny\ntools: {t: {schema: {}, execute: {http: 'http://127.0.0.1:9'}}}")
    known = options(CALLERS, host="0.0.0.0", policy=policy)
    assert load(known, known.load()).policy.executions
    anyone = options("{}", host="0.0.0.0", policy=policy)
    with pytest.raises(SettingsError, match="callers"):
        load(anyone, anyone.load())

import pytest
from typer.testing import CliRunner

from callmend.cli.main import app


@pytest.fixture
def started(monkeypatch):
    """The options that `serve` would have started with."""
    seen = []
    monkeypatch.setattr("callmend.server.start.start", lambda options, workers: seen.append(options))
    return seen


@pytest.mark.parametrize(
    "words",
    [
        "serve --upstream",
        "serve --host",
        "serve --policy",
        "serve --config",
        "serve --store",
        "replay --policy",
        "check",
    ],
)
def test_an_empty_value_is_refused(started, words):
    result = CliRunner().invoke(app, [*words.split(), ""])
    assert (result.exit_code, started) == (2, [])
    assert "empty" in result.stderr


def test_an_empty_variable_counts_as_unset(started):
    CliRunner().invoke(app, ["serve"], env={"CALLMEND_HOST": "", "CALLMEND_POLICY": ""})
    assert (started[0].host, started[0].policy) == ("127.0.0.1", None)


def test_a_tilde_and_a_line_end_from_windows(started, tmp_path):
    env = {"HOME": str(tmp_path), "CALLMEND_POLICY": "~/policy.yaml\r", "CALLMEND_STORE": "store.db\r"}
    CliRunner().invoke(app, ["serve"], env=env)
    assert (started[0].policy, started[0].store) == (tmp_path / "policy.yaml", "store.db")

"""`callmend demo`, as a user runs it."""

import re
import signal
import subprocess

import httpx2
import pytest

from tests.support.proxy import CALLMEND, environment, eventually


@pytest.fixture
def settings(tmp_path, model):
    """A user's own settings, none of which the demo may use, and a terminal with only ASCII."""
    (tmp_path / "tmp").mkdir()
    own = {"STORE": tmp_path / "own.db", "POLICY": tmp_path / "absent.yaml", "UPSTREAM": model.url, "SHADOW": 1}
    own = {f"CALLMEND_{name}": str(value) for name, value in own.items()}
    folders = {"TMPDIR": str(tmp_path / "tmp"), "XDG_STATE_HOME": str(tmp_path / "state")}
    yield environment(**own, **folders, http_proxy=model.url, no_proxy="", COLUMNS="110", PYTHONIOENCODING="ascii")
    assert [path.name for path in tmp_path.rglob("*")] == ["tmp"]
    assert model.requests == []


def test_the_tour_shows_each_outcome_before_and_after_and_exits(settings):
    done = subprocess.run([CALLMEND, "demo"], env=settings, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    opening, *scenes = [" ".join(part.split()) for part in re.split(r"^\d\. ", done.stdout, flags=re.MULTILINE)]
    assert "The model is scripted" in opening
    expected = [
        'valid passed as written app gets get_weather {"city": "Oslo", "unit": "celsius"}',
        """'days': '3'.* repaired .* app gets get_weather {"city":"Lisbon","days":3,"unit":"celsius"}""",
        '<tool_call>.* repaired text_call app gets search_docs {"query": "SSO"}',
        '"03/04/2031"} reasked date: .* app gets create_event {"title": "Launch", "date": "2031-04-03"}',
        r'keys.txt"} rejected .*\(assistant.yaml:\d+\) app gets "I may only',
        'executed .*"user_id": "u1"} .* app gets "ORD-1002 .*shipped',
        '"user_id": "u2"} .* executed .*"user_id": "u1"} result This user has no order ORD-2001',
        r"approved .* executed refund .* \$20.00 .* of 9 calls .* valid 5 .* repaired 2 .* reasked 1 .* rejected 1 ",
    ]
    for pattern, scene in zip(expected, scenes, strict=True):
        assert re.search(pattern, scene), scene


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_serve_fills_the_dashboard_and_ends_cleanly_while_a_call_waits(settings, ending):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([CALLMEND, "demo", "--serve"], env=settings, **pipes) as demo:
        try:
            page, token = next(line for line in demo.stdout if "Dashboard" in line).split()[1].split("#token=")
            headers = {"authorization": f"Bearer {token}"}
            with httpx2.Client(base_url=f"{page}/api", headers=headers, trust_env=False, timeout=60) as api:
                totals = api.get("totals").json()
                assert all(totals["outcomes"][outcome] >= 3 for outcome in ("valid", "repaired", "reasked", "rejected"))
                assert len(totals["models"]) == 3
                queue = {approval["tool"]: approval["id"] for approval in api.get("approvals").json()["data"]}
                assert queue.keys() == {"refund", "send_email"}
                api.post(f"approvals/{queue['refund']}", json={"decision": "approve"}).raise_for_status()
                eventually(lambda: any(c["execution"] == "ok" for c in api.get("calls?tool=refund").json()["data"]))
            demo.send_signal(ending)
            assert (demo.wait(30), demo.stderr.read()) == (0, "")
        finally:
            demo.kill()

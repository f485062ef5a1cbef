import re

from callmend.policy.yamlfile import read_model
from callmend.server.config import Config
from callmend.store import Record, Retention
from callmend.store.redis_link import SETTINGS
from tests.support.entries import entry


def test_the_manual_has_every_field(pytestconfig):
    page = (pytestconfig.rootpath / "docs/monitoring.md").read_text("utf-8")
    section = page.partition("## The audit record")[2].partition("\n## ")[0]
    first_cells = re.findall(r"^\|(.*?)\|", section, re.MULTILINE)
    assert set(re.findall(r"`(\w+)`", "".join(first_cells))) == set(Record(1, entry()).as_json())


def test_the_manual_has_every_redis_setting(pytestconfig):
    page = (pytestconfig.rootpath / "docs/deploy.md").read_text("utf-8")
    assert "\n".join(f"{name} {value}" for name, (value, _) in SETTINGS.items()) in page


def test_the_example_states_the_default_retention(pytestconfig, tmp_path):
    page = (pytestconfig.rootpath / "docs/deploy.md").read_text("utf-8")
    (tmp_path / "config.yaml").write_text(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    audit = read_model(tmp_path / "config.yaml", Config).audit
    assert Retention(audit.keep, audit.entries) == Retention()

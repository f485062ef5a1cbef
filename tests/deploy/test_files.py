"""What can be told from the deployment files without running them."""

import re
import tomllib

import pytest

from callmend.server.config import Options, SettingsError
from callmend.server.reloading import load
from tests.deploy.containers import DEPLOY, DOCKERFILE, KUSTOMIZATION, OBJECTS, PODS, ROOT, SERVICES, compose

CONFIG = DEPLOY / "callmend/config.yaml"


def in_container(config, policy=DEPLOY / "callmend/policy.yaml"):
    options = Options(host=compose("callmend").env["CALLMEND_HOST"], config=config, policy=policy)
    load(options, settings := options.load())
    return settings


def test_the_image_is_built_from_the_lock_file_and_from_nothing_that_is_ignored():
    copied = {name for line in DOCKERFILE["COPY"] if "--from" not in line for name in line.split()[:-1]}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert copied == set(re.findall(r"(?m)^!(.*)", (ROOT / ".dockerignore").read_text()))
    assert copied >= {"pyproject.toml", "proxy", "requirements.lock", project["readme"], *project["license-files"]}
    assert "--constraint requirements.lock" in DOCKERFILE["RUN"][0]
    assert KUSTOMIZATION["images"][0]["newTag"] == project["version"]


def test_nothing_runs_as_root():
    assert DOCKERFILE["USER"] == ["{runAsUser}:{runAsGroup}".format(**PODS["callmend"]["spec"]["securityContext"])]
    for pod in PODS.values():
        assert pod["spec"]["securityContext"]["runAsNonRoot"]
        assert pod["spec"]["securityContext"]["runAsUser"] > 0
    assert SERVICES["redis"]["user"] == "redis"


def test_compose_publishes_only_on_loopback_and_has_no_default_password():
    assert {port.partition(":")[0] for s in SERVICES.values() for port in s.get("ports", ())} == {"127.0.0.1"}
    assert "ports" not in SERVICES["redis"]
    variables = {name: value for s in SERVICES.values() for name, value in s.get("environment", {}).items()}
    guarded = [value for name, value in variables.items() if re.search("PASSWORD|TOKEN|AUTH|STORE", name)]
    assert len(guarded) == 4
    assert all(re.search(r"\$\{\w+:\?", value) for value in guarded)


def test_a_service_named_callmend_does_not_set_the_port():
    assert PODS["callmend"]["spec"]["enableServiceLinks"] is False


def test_every_selector_finds_its_pods():
    for (kind, name), found in OBJECTS.items():
        if selector := found["spec"].get("selector") or found["spec"].get("podSelector"):
            assert selector.get("matchLabels", selector) == PODS[name]["metadata"]["labels"], kind
    target = OBJECTS["HorizontalPodAutoscaler", "callmend"]["spec"]["scaleTargetRef"]
    assert "replicas" not in OBJECTS[target["kind"], target["name"]]["spec"]  # each apply would undo the scaling


def test_the_longest_request_ends_within_the_grace_periods():
    longest, pod = in_container(CONFIG).limits.request, PODS["callmend"]["spec"]
    assert longest < int(SERVICES["callmend"]["stop_grace_period"].removesuffix("s"))
    assert (
        longest + pod["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"]
        < pod["terminationGracePeriodSeconds"]
    )


def test_the_configs_example_of_own_keys_loads_and_needs_its_callers(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "provider-key")
    monkeypatch.setenv("MY_APP_KEY", "caller-key")
    example = re.sub(r"(?m)^# (?=upstreams:|callers:|  -)", "", CONFIG.read_text())
    (config := tmp_path / "config.yaml").write_text(example)
    assert [caller.name for caller in in_container(config).callers] == ["my-app"]
    config.write_text(example.partition("\ncallers:")[0])
    with pytest.raises(SettingsError, match="callers"):
        in_container(config)

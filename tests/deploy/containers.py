"""The containers that compose.yaml and the Kubernetes manifests describe, in one form."""

import json
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from ruamel.yaml import YAML

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
SECRETS = {"CALLMEND_ADMIN_TOKEN": "a1" * 24, "REDIS_PASSWORD": "b2" * 24}

_yaml = YAML(typ="safe")
SERVICES = _yaml.load(DEPLOY / "compose.yaml")["services"]
KUSTOMIZATION = _yaml.load(DEPLOY / "kustomization.yaml")
OBJECTS = {
    (found["kind"], found["metadata"]["name"]): found
    for name in KUSTOMIZATION["resources"]
    for found in _yaml.load_all(DEPLOY / name)
}
PODS = {name: found["spec"]["template"] for (_, name), found in OBJECTS.items() if "template" in found["spec"]}
_INSTRUCTIONS = re.findall(r"(?m)^([A-Z]+) (.*)", (DEPLOY / "Dockerfile").read_text().replace("\\\n", ""))
DOCKERFILE = {word: [rest for other, rest in _INSTRUCTIONS if other == word] for word, _ in _INSTRUCTIONS}


@dataclass
class Container:
    command: list
    env: dict
    files: dict  # from a path in the container to the project's file
    check: list  # the command that tells whether it is well, if any


def _image(name):
    if name == "redis":
        return Container([], {}, {}, [])
    env = dict(word.split("=") for word in shlex.split(DOCKERFILE["ENV"][-1]) if not word.startswith("PATH="))
    command = json.loads(DOCKERFILE["ENTRYPOINT"][-1]) + json.loads(DOCKERFILE["CMD"][-1])
    return Container(command, env, {}, json.loads(DOCKERFILE["HEALTHCHECK"][-1].partition(" CMD ")[2]))


def compose(name):
    def filled(text):
        return re.sub(r"\$\{(\w+):([?-])(.*?)\}", lambda at: SECRETS[at[1]] if at[2] == "?" else at[3], text)

    service, image = SERVICES[name], _image(name)
    mounts = [volume.split(":")[:2] for volume in service["volumes"] if volume.startswith("./")]
    return Container(
        [filled(word) for word in service.get("command", image.command)],
        image.env | {key: filled(value) for key, value in service["environment"].items()},
        {f"{inside}/{file.name}": file for outside, inside in mounts for file in (DEPLOY / outside).iterdir()},
        service["healthcheck"]["test"][1:] if "healthcheck" in service else image.check,
    )


def kubernetes(name):
    def filled(text):
        return re.sub(r"\$\((\w+)\)", lambda at: env[at[1]], text)

    pod, image, env = PODS[name]["spec"], _image(name), {}
    (container,) = pod["containers"]
    for item in container["env"]:
        env[item["name"]] = (
            filled(item["value"]) if "value" in item else SECRETS[item["valueFrom"]["secretKeyRef"]["key"]]
        )
    maps = {found["name"]: found["files"] for found in KUSTOMIZATION["configMapGenerator"]}
    volumes = {volume["name"]: maps[volume["configMap"]["name"]] for volume in pod["volumes"] if "configMap" in volume}
    mounts = [
        (mount["mountPath"], file) for mount in container["volumeMounts"] for file in volumes.get(mount["name"], ())
    ]
    return Container(
        [filled(word) for word in container.get("command", image.command)],
        image.env | env,
        {f"{inside}/{Path(file).name}": DEPLOY / file for inside, file in mounts},
        container["readinessProbe"].get("exec", {}).get("command", image.check),
    )

"""Short ways to load a policy and judge one call by it."""

import json
from textwrap import dedent

from callmend.core.calls import Call, Caller, Tool
from callmend.policy.judging.rulebook import Rulebook
from callmend.policy.loading.load import load_policy


def load(folder, text, *, shadow=False, **modules):
    """Writes policy.yaml, allowing by default unless it says otherwise, and the Python modules beside it."""
    for name, source in modules.items():
        (folder / f"{name}.py").write_text(dedent(source), encoding="utf-8")
    text = dedent(text)
    (folder / "policy.yaml").write_text(text if "\ndefault:" in f"\n{text}" else f"{text}\ndefault: allow\n", "utf-8")
    return load_policy(folder / "policy.yaml", shadow=shadow)


def takes(*required, **properties):
    """An object schema. A property is a type's name or a schema."""
    typed = {name: {"type": inner} if isinstance(inner, str) else inner for name, inner in properties.items()}
    return {"type": "object", "properties": typed, "required": list(required)}


def judge(policy, tool, arguments, user=None, **attributes):
    tool = Tool(tool) if isinstance(tool, str) else tool
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    call = Call(tool.name, text, free_text=tool.kind == "text")
    [verdict] = Rulebook(policy, [tool]).judge([call], Caller(user=user, attributes=attributes), "small-model")
    return verdict

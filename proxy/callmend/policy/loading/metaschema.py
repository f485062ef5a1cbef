"""Holds a policy's schemas against their metaschemas. Only `callmend check` does: jsonschema is slow to import."""

import json

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for

from callmend.jsontext import Json, dumps
from callmend.policy.mistakes import Mistake
from callmend.policy.policy import Policy
from callmend.schema.values import clip

# A policy that has loaded breaks the standard here only in ways that callmend reads, such as `type: int`.
_DIALECT_KEYWORDS = {"type", "required", "items", "exclusiveMinimum", "exclusiveMaximum"}


def against_metaschemas(policy: Policy) -> tuple[list[Mistake], list[Mistake]]:
    """The mistakes, and the warnings."""
    mistakes: list[Mistake] = []
    warnings: list[Mistake] = []
    for clause in policy.clauses:
        for path, message in _faults(clause.schema or {}).items():
            cause = f"is not standard JSON Schema: {clip(message, 200)}"
            found = clause.document.mistake(clause.place("schema", *path), cause, "")
            keywords = [step for step in path if isinstance(step, str)]
            if keywords and keywords[-1] in _DIALECT_KEYWORDS:
                warnings.append(found)
            else:
                mistakes.append(found)
    return sorted(mistakes), sorted(warnings)


def _faults(schema: Json) -> dict[tuple[str | int, ...], str]:
    """One message for each faulty place."""
    schema = json.loads(dumps(schema))
    draft = validator_for(schema, default=Draft202012Validator)
    errors = [best_match([error]) for error in draft(draft.META_SCHEMA).iter_errors(schema)]
    return {tuple(error.absolute_path): error.message for error in errors}

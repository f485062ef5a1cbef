"""`callmend check`: loads a policy and runs its tests."""

from pathlib import Path
from typing import Annotated

import typer

from callmend.cli.options import fail
from callmend.cli.progress import count


def check(path: Annotated[Path, typer.Argument(help="A policy file, or a folder that makes one policy.")]) -> None:
    """Load a policy and run its tests. Exits 1 on any fault."""
    from callmend.observe.terminal import printable
    from callmend.policy import PolicyError
    from callmend.policy.load import load_policy
    from callmend.policy.trial import failures

    try:
        policy = load_policy(path)
    except PolicyError as error:
        fail(f"{error}\n{count(len(error.mistakes), 'mistake')}; the policy does not load")
    for warning in policy.warnings:
        typer.echo(f"warning: {warning}", err=True)
    failed = 0
    for place, test in policy.tests:
        if found := list(failures(policy, test)):
            failed += 1
            typer.echo(printable(f"{place}: {test.name or test.call.name}: {'; '.join(found)}"), err=True)
    if failed:
        fail(f"{failed} of {count(len(policy.tests), 'test')} failed")
    tested = f"{count(len(policy.tests), 'test')} passed" if policy.tests else "no tests"
    typer.echo(f"{path}: ok, {count(len(policy.clauses), 'tool entry', 'tool entries')}, {tested}")

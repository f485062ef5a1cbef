"""`callmend check`: loads a policy and runs its tests."""

from pathlib import Path
from typing import Annotated

import typer

from callmend.cli.options import policy_source
from callmend.cli.progress import count


def check(
    paths: Annotated[
        list[Path], typer.Argument(parser=policy_source, help="Policies: each a file, a folder or a ready one's name.")
    ],
) -> None:
    """Load each policy and run its tests. Exits 1 on any fault."""
    passed = [_passes(source) for source in paths]
    if not all(passed):
        raise typer.Exit(1)


def _passes(source: Path) -> bool:
    from callmend.observe.terminal import printable
    from callmend.policy import PolicyError
    from callmend.policy.judging.dry_run import failures
    from callmend.policy.loading.lint import warnings
    from callmend.policy.loading.load import load_policy
    from callmend.policy.loading.metaschema import against_metaschemas

    try:
        policy = load_policy(source)
    except PolicyError as error:
        typer.echo(f"{error}\n{count(len(error.mistakes), 'mistake')}; the policy does not load", err=True)
        return False
    mistakes, nonstandard = against_metaschemas(policy)
    for warning in *warnings(policy), *nonstandard:
        typer.echo(f"warning: {warning}", err=True)
    if mistakes:
        typer.echo(f"{PolicyError(mistakes)}\n{count(len(mistakes), 'mistake')} in its schemas", err=True)
        return False
    failed = 0
    for place, test in policy.tests:
        if found := list(failures(policy, test)):
            failed += 1
            typer.echo(printable(f"{place}: {test.name or test.call.name}: {'; '.join(found)}"), err=True)
    if failed:
        typer.echo(f"{failed} of {count(len(policy.tests), 'test')} failed", err=True)
        return False
    tested = f"{count(len(policy.tests), 'test')} passed" if policy.tests else "no tests"
    typer.echo(f"{source}: ok, {count(len(policy.clauses), 'tool entry', 'tool entries')}, {tested}")
    return True

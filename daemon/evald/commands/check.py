"""`evald check`"""

from pathlib import Path

import click

from evald.commands.replay import file_options


@click.command()
@click.argument("config", type=click.Path(path_type=Path))
@file_options
def check(
    config: Path, predictions: tuple[Path, ...], outcomes: tuple[Path, ...], monitor: str | None
) -> None:
    """Show how a config understands a sample of its sources."""
    import logging

    from evald.config.load import load_config
    from evald.errors import EvaldError
    from evald.onboarding.check import Check
    from evald.replay.plan import chosen_monitors

    logging.getLogger("evald").addHandler(logging.NullHandler())  # the report says it all
    loaded = load_config(config)
    problems = []
    for index, name in enumerate(chosen_monitors(loaded, monitor, bool(predictions or outcomes))):
        checked = Check(loaded, name, {"predictions": predictions, "outcomes": outcomes})
        click.echo("\n" * bool(index), nl=False)
        for line in checked.lines():
            click.echo(line)
        problems += checked.problems
    if problems:
        raise EvaldError("\n".join(problems))

"""The `evald` command."""

from importlib import import_module
from typing import Any

import click

from evald.errors import EvaldError
from evald.process import tune_process


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [
            "demo",
            "init",
            "check",
            "replay",
            "run",
            "send",
            "backup",
            "adopt",
            "reset",
            "schema",
        ]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = getattr(import_module(f"evald.commands.{cmd_name}"), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except EvaldError as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="evald")
def main() -> None:
    """What a deployed classifier is costing right now."""
    tune_process()

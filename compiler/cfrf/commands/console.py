"""What all commands share: messages on standard error, and mistakes without a traceback."""

from __future__ import annotations

import warnings
from typing import Any

import click

from cfrf_runtime.errors import CfrfError


def notice(message: object) -> None:
    click.echo(str(message), err=True)


class Command(click.Command):
    """Use as `@click.command(cls=Command)`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.context_settings["help_option_names"] = ["-h", "--help"]
        click.version_option(package_name="cfrf")(self)

    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: notice(f"Warning: {message}")
            try:
                return super().invoke(ctx)
            except CfrfError as error:
                raise click.ClickException(str(error)) from None
            except BrokenPipeError:
                raise  # click ends quietly, as `| head` expects
            except OSError as error:
                place = f"{error.filename}: " if error.filename else ""
                raise click.ClickException(f"{place}{error.strerror or error}") from None

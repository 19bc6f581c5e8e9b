"""The `mvseg` command. Each subcommand parses, calls one function and prints. Heavy imports wait until then."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Iterator
from typing import Any

import click

from mvseg_cli.cli import data, inspect, labelling, models
from mvseg_cli.cli.command import Command
from mvseg_cli.support.errors import MvsegError, Stopped


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except MvsegError as error:
            raise click.ClickException(str(error)) from None
        except BrokenPipeError:
            raise
        except OSError as error:
            raise click.ClickException(
                f"{error}. Check the path, its permissions and the free space, then run it again."
            ) from None
        except MemoryError:
            raise click.ClickException("Out of memory. Run it again with fewer --workers, or smaller images.") from None
        except KeyboardInterrupt as stop:
            click.echo("Stopped. The same command continues from here.", err=True)
            ctx.exit(128 + (stop.args[0] if isinstance(stop, Stopped) else signal.SIGINT))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="mvseg", prog_name="mvseg")
def mvseg() -> None:
    """Turn an indoor scene into a multi-view training set, and that into a segmentation model.

    \b
    Try it:            mvseg demo
    Shell completion:  eval "$(_MVSEG_COMPLETE=bash_source mvseg)"   (or zsh_source, fish_source)
    """


for own in (
    inspect.demo,
    *data.COMMANDS,
    models.pretrain,
    *labelling.COMMANDS,
    *models.COMMANDS,
    *inspect.COMMANDS,
):
    mvseg.add_command(own)


def commands(group: click.Group = mvseg) -> Iterator[Command]:
    """All of them, in the order of the help."""
    for own in group.commands.values():
        if isinstance(own, click.Group):
            yield from commands(own)
        elif isinstance(own, Command):
            yield own


def _stop(number: int, frame: object) -> None:
    raise Stopped(number)


def main() -> None:
    signal.signal(signal.SIGTERM, _stop)
    # By default torch's threads spin while they wait, which makes a step ten times slower beside other work.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # Collecting while large libraries load, and again at exit, is a good part of a short command.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    mvseg(sys.argv[1:], prog_name="mvseg")

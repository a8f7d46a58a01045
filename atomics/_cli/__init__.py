"""The command line: a demonstration, and tools for the shared objects on this machine."""

import argparse
import os
import signal
import sys
from collections.abc import Callable

from .._errors import AtomicsError
from . import commands, config, demo


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m atomics")
    choices = parser.add_subparsers(metavar="COMMAND", required=True)

    def add(word: str, action: Callable[..., int]) -> argparse.ArgumentParser:
        command = choices.add_parser(word, help=action.__doc__, description=action.__doc__)
        command.set_defaults(action=action)
        return command

    add("demo", demo.run)
    ls, show = add("ls", commands.ls), add("show", commands.show)
    rm, clean = add("rm", commands.rm), add("clean", commands.clean)
    requeue = add("requeue", commands.requeue)
    requeue.add_argument("name", metavar="NAME", help="a queue's name")
    show.add_argument("name", metavar="NAME", help="a name, or an unnamed object's segment")
    rm.add_argument("names", metavar="NAME", nargs="+", help="a name, or a quoted pattern")
    rm.add_argument("--force", action="store_true", help="also free names that are in use")
    flags = add("config", config.run)
    flags.add_argument("--cflags", action="store_true", help="those for compiling")
    flags.add_argument("--libs", action="store_true", help="those for linking, after your files")
    for command in ls, show, rm, requeue, clean:
        command.add_argument("--json", action="store_true", dest="as_json", help="for scripts")
    return parser


def main() -> int:
    parser = _parser()
    options = vars(parser.parse_args())
    try:
        status: int = options.pop("action")(**options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (OSError, ValueError, AtomicsError) as error:
        print(f"{parser.prog}: {getattr(error, 'strerror', None) or error}", file=sys.stderr)
        return 1
    return status

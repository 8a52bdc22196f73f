"""Arguments in, exit status out."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from repro.cli.parser import build_parser
from repro.errors import ReproError, command_line


def main(arguments: Sequence[str] | None = None) -> int:
    """0 when all is reproduced, 1 otherwise, and 2 for bad usage or input."""
    parser = build_parser()
    options = parser.parse_args(arguments)
    if not options.command:
        parser.print_help(sys.stderr)
        return 2
    from repro.cli.commands import COMMANDS
    from repro.views.cells import printable

    try:
        with command_line():
            return COMMANDS[options.command](options)
    except BrokenPipeError:
        raise
    except (ReproError, OSError) as error:
        print(f"repro: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 1


def console() -> NoReturn:
    """The `repro` command. It owns its process, and so may tune it."""
    if sys.argv[1:2] == ["run"] and "PYTHONHASHSEED" not in os.environ:
        # A vocabulary that is made from a set would differ from run to run. Only a new Python can prevent that.
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], {**os.environ, "PYTHONHASHSEED": "0"})
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        status = main()
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 1
    atexit.register(gc.freeze)  # or Python walks all of torch's objects again as it ends
    sys.exit(status)

"""The `sb3-mobile` command."""

import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from sb3_mobile.cli.arguments import parse_arguments
from sb3_mobile.cli.exit_status import ERROR, INTERRUPTED, SUCCESS
from sb3_mobile.cli.messages import format_error, format_message


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse_arguments(argv)
    # A cluster stops a job with SIGTERM, which should save the run as Ctrl-C does.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        from sb3_mobile.cli.commands import COMMAND_FUNCTIONS  # Imports numpy and gymnasium.

        with warnings.catch_warnings():
            warnings.showwarning = partial(_show_warning, warnings.showwarning)
            return COMMAND_FUNCTIONS[type(arguments)](arguments) or SUCCESS
    except KeyboardInterrupt as error:
        print("sb3-mobile: interrupted.", *getattr(error, "__notes__", ()), file=sys.stderr)
        return INTERRUPTED
    except Exception as error:
        if arguments.traceback:
            raise
        print(f"sb3-mobile: error: {format_error(error)}", file=sys.stderr)
        return ERROR
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _show_warning(
    show_default: Callable, message: Warning | str, category: type[Warning], *location: Any
) -> None:
    """Our own warnings are for users, so they take one line, without a source location."""
    if category.__module__.startswith("sb3_mobile."):
        print(f"sb3-mobile: warning: {format_message(str(message))}", file=sys.stderr)
    else:
        show_default(message, category, *location)

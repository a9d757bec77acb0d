"""The library's errors, warnings and notes, as lines for a terminal."""

import traceback

from sb3_mobile.tools.text import escape_control_characters

# The library's messages name Python arguments. Each is followed by the equivalent option.
OPTION_BY_ARGUMENT = {
    "action_columns=": "--action-columns",
    "check_units=False": "--no-unit-check",
    "columns=": "--columns",
    "episode_column=": "--episode-column",
    "episode_length=": "--episode-length",
    "episode_starts=": "--episode-starts",
    "features has": "--regions",
    "horizon,": "--horizon",
    "max_bytes=": "--max-bytes",
    "observed=": "--observed",
    "planner=": "--planner",
    "rate=": "--rate",
    "resume=True": "--resume",
    "return_range": "--return-range",
    "set_state": "--set-state",
    "target_return": "--target-return",
    "time_axis=": "--time-axis",
    "time_column=": "--time-column",
}


def format_message(message: str) -> str:
    """Return `message`, safe to print, and followed by the options for the arguments that it names."""
    options = [option for argument, option in OPTION_BY_ARGUMENT.items() if f" {argument}" in f" {message}"]
    suffix = f" (On the command line: {', '.join(options)}.)" if options else ""
    return escape_control_characters(message) + suffix


def format_error(error: Exception) -> str:
    """Return the error and its notes on one line."""
    text = " ".join([_describe_error(error), *getattr(error, "__notes__", ())])
    return format_message(" ".join(text.split()))


def _describe_error(error: Exception) -> str:
    """An error that was not written for users also names its type and module."""
    frame, _ = list(traceback.walk_tb(error.__traceback__))[-1]
    module = frame.f_globals.get("__name__", "")
    is_from_package = module.startswith("sb3_mobile.") and isinstance(
        error, ValueError | TypeError | FloatingPointError | OSError
    )
    is_from_gymnasium = module == "gymnasium.envs.registration" or type(error).__module__ == "gymnasium.error"
    has_filename = isinstance(error, OSError) and error.filename
    if is_from_gymnasium and type(error).__name__ == "NameNotFound":
        return f"{error} (For an env of your own, write module:Id.)"
    if is_from_package or is_from_gymnasium or has_filename or isinstance(error, ImportError):
        return str(error)
    return f"{type(error).__name__} in {module}: {error} (--traceback shows where)."

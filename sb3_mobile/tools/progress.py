"""A progress bar for independent runs."""

from collections.abc import Iterable

from rich.console import Console
from rich.progress import track


def track_runs[Result](results: Iterable[Result], run_count: int, enabled: bool = True) -> Iterable[Result]:
    """Yield `results`, with a bar on stderr if that is a terminal or a notebook."""
    console = Console(stderr=True)
    is_visible = enabled and (console.is_terminal or console.is_jupyter)
    return track(results, "Runs", run_count, console=console, transient=True, disable=not is_visible)

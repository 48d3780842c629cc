"""Showing how far long work has come."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)

_LOG_EVERY_SECONDS = 5
_DRAW_EVERY_SECONDS = 0.1


@contextmanager
def progress_bar(title: str, total: float) -> Iterator[Callable[[float], None]]:
    """Gives the function that moves it on, if there is a terminal. A total of 0 is not known."""
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import Progress

    draw_at = 0.0

    def advance(done: float) -> None:
        nonlocal draw_at
        bar.advance(task, done)
        if time.monotonic() >= draw_at:
            draw_at = time.monotonic() + _DRAW_EVERY_SECONDS
            bar.refresh()

    # It has no thread of its own, whose locks a fork might inherit.
    console = Console(stderr=True)
    with Progress(
        console=console, auto_refresh=False, transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task(title, total=total or None)
        yield advance


def logged_progress(title: str, total: float) -> Callable[[float], None]:
    """Likewise, as a line of the log every few seconds: a daemon seldom has a terminal."""
    done, log_at = 0.0, 0.0

    def advance(more: float) -> None:
        nonlocal done, log_at
        done += more
        if time.monotonic() >= log_at:
            log_at = time.monotonic() + _LOG_EVERY_SECONDS
            log.info("%s: %s", title, f"{done / total:.0%}" if total else f"{done:,.0f} so far")

    return advance

"""Showing how far long work has come."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

log = logging.getLogger(__name__)

_LOG_EVERY_SECONDS = 5


@contextmanager
def progress_bar(title: str, total: float) -> Iterator[Callable[[float], None]]:
    """Gives the function that moves it on, if there is a terminal. A total of 0 is not known."""
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        yield partial(bar.advance, bar.add_task(title, total=total or None))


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

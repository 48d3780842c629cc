"""Whether the daemon's loop still turns, for the threads that outlive its getting stuck."""

import time

STUCK_SECONDS = 60  # the loop waits for under a second, and cuts long work into strides


class Pulse:
    def __init__(self) -> None:
        self.beat()

    def beat(self) -> None:
        self._beat_at = time.monotonic()

    @property
    def problem(self) -> str | None:
        seconds = time.monotonic() - self._beat_at
        if seconds <= STUCK_SECONDS:
            return None
        return f"evald's main loop has been stuck for {seconds:.0f} seconds"

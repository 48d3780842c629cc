"""How much one monitor may fetch at a time, when many have a backlog at once."""

_FULL_SHARES = 4


class Crowding:
    """Shared by the readers' threads. Memory then grows far more slowly than their number."""

    def __init__(self) -> None:
        self._behind: set[str] = set()

    def note(self, monitor: str, is_behind: bool) -> None:
        if is_behind:
            self._behind.add(monitor)
        else:
            self._behind.discard(monitor)

    @property
    def share(self) -> float:
        """Of what a monitor takes when it is alone."""
        return _FULL_SHARES / max(len(self._behind), _FULL_SHARES)

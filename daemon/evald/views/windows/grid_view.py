"""What all windowed views share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Generic

from evald.config import windows as config
from evald.snapshot import Sample
from evald.views.windows.grid import Grid
from evald.views.windows.window import S


class GridView(ABC, Generic[S]):
    """A window is read again only when it has changed."""

    def __init__(self, grid: Grid[S]) -> None:
        self.grid = grid
        self._last_read: dict[str, tuple[object, list[Sample]]] = {}

    def advance(self, clock: int) -> None:
        self.grid.advance(clock)

    def interrupt(self, clock: int) -> None:
        """A window keeps what it has; views/observed.py says that it is incomplete."""

    def snapshot(self) -> Iterator[Sample]:
        versions = sorted(self.versions())
        for window in self.grid.windows:
            revisions = [(v, self.grid.at(v, window).revision) for v in versions]
            state = (revisions, self._also_depends_on())
            if self._last_read.get(window.name, (None,))[0] != state:
                self._last_read[window.name] = (state, list(self._read(window, versions)))
            yield from self._last_read[window.name][1]

    def save(self) -> None:
        self.grid.save()

    def versions(self) -> set[int]:
        return self.grid.occupied()

    def _also_depends_on(self) -> object:
        return None

    @abstractmethod
    def _read(self, window: config.Window, versions: list[int]) -> Iterable[Sample]: ...

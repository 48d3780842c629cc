"""What every view is, and what it is given."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from evald.config.monitor import Monitor
from evald.snapshot import Sample
from evald.times import NO_TIME
from evald.views.facts import Facts
from evald.views.names import NameTable
from metrics_core import CostMatrix


@dataclass(frozen=True)
class Setting:
    monitor: Monitor
    costs: CostMatrix
    versions: NameTable
    slices: list[NameTable]  # one for each of `monitor.slices`
    resumed_at: int = NO_TIME  # the stored clock, where this process took over


class View(Protocol):
    """Built as `View(setting, shelf)`, from whatever it last saved on that shelf.

    Its answer never depends on how the stream was cut into batches, nor on a restart.
    """

    def apply(self, facts: Facts) -> None: ...

    def advance(self, clock: int) -> None:
        """Follows every `apply`. The clock may leap by years; in a replay it may be NO_TIME."""

    def interrupt(self, clock: int) -> None:
        """Events were lost up to here, so that what follows may lack its partners."""

    def snapshot(self) -> Iterable[Sample]: ...

    def save(self) -> None:
        """Puts what has changed on its shelf. It is called about once a second."""

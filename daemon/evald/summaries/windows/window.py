"""What a window is, whatever it holds and however it moves."""

from typing import Protocol, Self, TypeVar

from evald.join.changes import Paired
from metrics_core import Summary

S = TypeVar("S", bound=Summary[Paired])
_Held = TypeVar("_Held", bound=Summary[Paired], covariant=True)


class WindowedSummary(Protocol[_Held]):
    @property
    def revision(self) -> object:
        """Changes whenever `total` may have."""

    @property
    def is_empty(self) -> bool: ...

    def apply(self, rows: Paired) -> None:
        """Rows never come from beyond the clock, so `advance` goes first."""

    def advance(self, clock: int) -> None: ...

    def total(self) -> _Held: ...

    def halves(self) -> tuple[_Held, _Held]:
        """The older and the newer part, as near to equal in count as they can be cut."""

    def absorb(self, other: Self) -> None:
        """Takes over all that the other holds, and leaves it empty."""

    def save(self) -> None: ...

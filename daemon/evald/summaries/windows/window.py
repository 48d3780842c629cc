"""What a window is, whatever it holds and however it moves."""

from collections.abc import Mapping
from typing import Any, Protocol, Self, TypeVar

from evald.join.changes import Paired


class Summary(Protocol):
    @property
    def count(self) -> int: ...

    def add(self, rows: Paired) -> None: ...

    def take_back(self, rows: Paired) -> None: ...

    def merge(self, *others: Self) -> Self: ...

    def compact(self) -> None:
        """Little more will be added, so buffers can go."""

    def to_columns(self) -> Mapping[str, Any]: ...

    def restore(self, columns: Mapping[str, Any]) -> None: ...


S = TypeVar("S", bound=Summary)
_Held = TypeVar("_Held", bound=Summary, covariant=True)


class Window(Protocol[_Held]):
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

"""How the ranks of a run divide the reading of its shards."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol


class Sharing(Protocol):
    def __call__[T](self, read: Callable[[T], bytes], items: Sequence[T]) -> Iterator[bytes]:
        """Like `map`. Every rank makes the same calls in the same order, and gets every result."""

"""A sequence that never changes, and that is extended in constant time."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

Item = TypeVar("Item")


class Growing(Sequence[Item]):
    """The start of a list that it shares with its extensions. A tuple would be copied for each."""

    def __init__(self, items: list[Item], length: int) -> None:
        self._items, self._length = items, length

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Item]:
        return itertools.islice(self._items, self._length)

    def __getitem__(self, index: Any) -> Any:
        positions = range(self._length)[index]
        return [self._items[i] for i in positions] if isinstance(index, slice) else self._items[positions]

    def __reduce__(self) -> tuple[Any, ...]:
        return Growing, (list(self), self._length)


def appended(items: Sequence[Item], item: Item) -> Growing[Item]:
    """`items` stays as it is. It is copied only if it has been extended in another way before."""
    count = len(items)
    if isinstance(items, Growing) and len(items._items) == count:
        items._items.append(item)
        if items._items[count] is item:  # else another thread came first
            return Growing(items._items, count + 1)
    return Growing([*items, item], count + 1)

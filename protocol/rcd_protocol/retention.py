"""Which items a cache that is bounded in bytes should give up. Daemon and client both use it."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from typing import Generic, TypeVar

Item = TypeVar("Item", bound=Hashable)


class Retention(Generic[Item]):
    """New items wait in a short queue, and only those used again meanwhile move on to the main one.

    So a flood of one-off results turns over the short queue and leaves the hot items alone.
    `take_use_mark` says whether an item was used since it was last asked, which keeps all
    bookkeeping off the path of a hit.
    """

    def __init__(self, max_bytes: int, take_use_mark: Callable[[Item], bool]) -> None:
        self._max_bytes = max_bytes
        self._take_use_mark = take_use_mark
        self._new: OrderedDict[Item, int] = OrderedDict()
        self._proven: OrderedDict[Item, int] = OrderedDict()
        self._new_bytes = 0
        self.bytes = 0

    def add(self, item: Item, size: int) -> None:
        self._new[item] = size
        self._new_bytes += size
        self.bytes += size

    def discard(self, item: Item) -> None:
        size = self._new.pop(item, 0)
        self._new_bytes -= size
        self.bytes -= size + self._proven.pop(item, 0)

    def victims(self) -> Iterator[Item]:
        """Items to drop until the rest fits. Each is discarded before it is yielded."""
        # The newest item has had no chance to be used, so it may overfill the short queue.
        while self._new_bytes > self._max_bytes // 4 and len(self._new) > 1:
            item, size = self._new.popitem(last=False)
            self._new_bytes -= size
            if self._take_use_mark(item):
                self._proven[item] = size
            else:
                self.bytes -= size
                yield item
        second_chances = len(self._proven)
        while self.bytes > self._max_bytes:
            # An item that alone is too large goes first, and costs the others nothing.
            queue = self._new if self._new_bytes > self._max_bytes else self._proven
            item = next(iter(queue))
            if queue is self._proven and second_chances and self._take_use_mark(item):
                second_chances -= 1
                queue.move_to_end(item)
            else:
                self.discard(item)
                yield item

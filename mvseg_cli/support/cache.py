"""A cache of a bounded size, shared by one process's threads."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, TypeVar

Value = TypeVar("Value")


class Cache:
    """Drops what was used longest ago. Threads that want the same value wait for one load."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._used = 0
        self._entries: OrderedDict[Hashable, tuple[Future[Any], int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable, load: Callable[[], Value], size: int = 1) -> Value:
        with self._lock:
            missing = key not in self._entries
            if missing:
                while self._entries and self._used + size > self._capacity:
                    self._used -= self._entries.popitem(last=False)[1][1]
                self._entries[key] = Future(), size
                self._used += size
            self._entries.move_to_end(key)
            future = self._entries[key][0]
        if missing:
            try:
                future.set_result(load())
            except BaseException as error:
                future.set_exception(error)
                with self._lock:
                    self._used -= self._entries.pop(key, (future, 0))[1]
        return future.result()

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self._used = 0

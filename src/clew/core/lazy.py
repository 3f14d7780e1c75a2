"""Lazy evaluation and caching, for values such as the names of a million cells or a model's optimum."""

from collections.abc import Callable, Sequence
from functools import lru_cache, wraps
from typing import Any
from weakref import WeakKeyDictionary


class LazySequence[T](Sequence[T]):
    """A sequence whose items are computed on access, by `make_item(index)`.

    The `cache_size` most recently used items are cached.
    """

    def __init__(self, length: int, make_item: Callable[[int], T], cache_size: int = 0) -> None:
        self._constructor_arguments = (length, make_item, cache_size)
        self._indexes = range(length)
        self._get_item = lru_cache(cache_size)(make_item)

    def __reduce__(self) -> tuple[Any, ...]:
        """Omit the cache, which cannot be sent to a worker process."""
        return LazySequence, self._constructor_arguments

    def __len__(self) -> int:
        return len(self._indexes)

    def __getitem__(self, key: Any) -> Any:
        selection = self._indexes[key]
        if isinstance(selection, range):
            return [self._get_item(index) for index in selection]
        return self._get_item(selection)


def cache_weakly[K, T](function: Callable[[K], T]) -> Callable[[K], T]:
    """Cache each result until its argument is garbage collected. A result must not refer to its argument."""
    cache: WeakKeyDictionary[K, T] = WeakKeyDictionary()

    @wraps(function)
    def get_cached(argument: K) -> T:
        if argument not in cache:
            cache[argument] = function(argument)
        return cache[argument]

    return get_cached

"""A bounded cache whose lookups are those of a `dict`, for the path of every query."""


class BoundedCache[Key, Value](dict[Key, Value]):
    """Evicts all items when it is full. Unlike an LRU cache it needs no lock, and a hit runs no Python code."""

    def __init__(self, max_size: int) -> None:
        self._max_size = max_size

    @property
    def is_full(self) -> bool:
        return len(self) >= self._max_size

    def __setitem__(self, key: Key, value: Value) -> None:
        if self.is_full:
            self.clear()
        super().__setitem__(key, value)

    def __reduce__(self) -> tuple[type, tuple[int]]:
        """A copy starts empty. The default would set its items before `_max_size`."""
        return type(self), (self._max_size,)

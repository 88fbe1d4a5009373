"""An array in a file of any format."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

Key = tuple[int | slice, ...]


@dataclass(frozen=True)
class Variable:
    """An array that is read in parts, with its attributes and the names of its axes if it has any."""

    shape: tuple[int, ...]
    fetch: Callable[[Key], Any]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    dimensions: tuple[str, ...] = ()

    @classmethod
    def of(cls, array: np.ndarray, **attributes: Any) -> "Variable":
        return cls(array.shape, array.__getitem__, attributes)

    @classmethod
    def series(cls, count: int, member: Callable[[int], "Variable"], first: "Variable") -> "Variable":
        """Arrays that are stored one by one, along a new first axis of time. One of another shape is read whole."""

        def fetch(key: Key) -> Any:
            if isinstance(key[0], slice):
                return [fetch((position, *key[1:])) for position in range(count)]
            one = member(key[0])
            return one.fetch(key[1:] if one.shape == first.shape else (slice(None),) * len(one.shape))

        return cls((count, *first.shape), fetch, first.attributes, ("t",))

    @property
    def sizes(self) -> tuple[int, ...]:
        """The shape without the axes of length 1, which play no part."""
        return tuple(size for size in self.shape if size != 1)

    def text(self, attribute: str) -> str:
        value = self.attributes.get(attribute, "")
        return (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()

    def values(self, axis: int | None = None, position: int = 0) -> np.ndarray:
        """All values, or one position along an axis of `sizes`, unpacked by the CF conventions."""
        key: list[int | slice] = [0 if size == 1 else slice(None) for size in self.shape]
        if axis is not None:
            key[[index for index, size in enumerate(self.shape) if size != 1][axis]] = position
        stored = np.asarray(self.fetch(tuple(key)))
        with np.errstate(invalid="ignore"):  # A signalling NaN is missing, like any other.
            values = stored.astype(np.float64)
        for name in self.attributes.keys() & {"_FillValue", "missing_value"}:
            values[np.isin(stored, self.attributes[name])] = np.nan
        values *= self._number("scale_factor", 1.0)
        values += self._number("add_offset", 0.0)
        return values

    def _number(self, attribute: str, default: float) -> float:
        if not isinstance(value := self.attributes.get(attribute, default), int | float):
            raise ValueError(f"a variable's {attribute} is {value!r:.40}, which is not one number")
        return value

    def part(self, axis: int, index: int) -> "Variable":
        """One position along an axis of `shape`, still unread."""
        return replace(
            self,
            shape=self.shape[:axis] + self.shape[axis + 1 :],
            fetch=lambda key: self.fetch((*key[:axis], index, *key[axis:])),
            dimensions=self.dimensions[:axis] + self.dimensions[axis + 1 :],
        )

"""What a search may choose, from any of the forms in which it can be given."""

from collections.abc import Collection, Sequence, Set
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _arrays
from ._arrays import Array, Floats, Ids


class Space(NamedTuple):
    """The ids of a dictionary."""

    length: int
    are_own: bool

    def ids(self, name: str, given: Array, *, or_none: bool = False) -> Ids:
        """A filter or a removal may name any id of the caller's own, but only an atom's number."""
        if or_none and getattr(given, "dtype", None) == np.bool_:
            raise TypeError(f"{name} takes ids for each row, not bools: try d.ids[flags]")
        return _arrays.ids(name, given, None if self.are_own else self.length, or_none=or_none)

    def require_flags(self, name: str, flags: NDArray[Any]) -> None:
        if flags.shape != (self.length,):
            raise ValueError(f"{name} has shape {flags.shape}, and there are {self.length} atoms")


@dataclass(frozen=True, slots=True)
class Lists:
    """Some ids for each row, in which −1 is padding."""

    ids: Ids
    #: Each row's start and end among them. Rows may share theirs.
    spans: Ids

    @classmethod
    def of_table(cls, name: str, table: NDArray[Any], space: Space) -> Self:
        starts = np.arange(len(table), dtype=np.int64)[:, None]
        return cls(space.ids(name, table, or_none=True), (starts + [0, 1]) * table.shape[1])

    @classmethod
    def of_each(cls, name: str, given: Sequence[Array], space: Space) -> Self:
        distinct = {id(each): each for each in given}
        parts: list[Any] = list(distinct.values())
        if all(isinstance(part, (list, tuple, Set)) for part in parts):
            # One conversion is far quicker than one for each row.
            flat = _one_list(name, list(chain.from_iterable(parts)), space)
        else:
            parts = [_one_list(name, part, space) for part in parts]
            flat = np.concatenate(parts)
        ends = list(accumulate(map(len, parts), initial=0))
        spans = dict(zip(distinct, pairwise(ends)))
        return cls(flat, np.array([spans[id(each)] for each in given], np.int64))


def _one_list(name: str, given: Array, space: Space) -> Ids:
    array = _arrays.plain(_arrays.unordered(given))
    if array.ndim > 1:
        raise ValueError(f"{name} has a list of lists in place of one row's ids")
    return space.ids(name, array, or_none=True)


#: Ids, or a list of them for each row.
Selection: TypeAlias = Array | Collection[int] | Sequence[Array | Collection[int]] | Lists
Native: TypeAlias = tuple[
    Lists | tuple[NDArray[Any], bool] | None, Lists | Ids | None, Floats | float | None
]


def _lists(name: str, given: Any, space: Space, rows: int) -> Lists | NDArray[Any]:
    """As lists if it is nested, and otherwise as an array."""
    if isinstance(given, Lists):
        return given
    is_nested = isinstance(given, (list, tuple)) and any(map(_is_list, given[:1]))
    if not is_nested:
        given = _arrays.plain(given)
        if given.ndim > 2:
            raise ValueError(f"{name} has shape {given.shape}, which is not a list for each row")
        # pandas holds a column of lists so.
        is_nested = given.dtype == object and given.ndim == 1 and any(map(_is_list, given[:1]))
        if given.ndim < 2 and not is_nested:
            return np.asarray(given)
    if len(given) != rows:
        raise ValueError(
            f"{name} has {len(given)} lists, and must have one for each of {rows} rows"
        )
    return (
        Lists.of_each(name, list(given), space) if is_nested else Lists.of_table(name, given, space)
    )


def _is_list(given: object) -> bool:
    return isinstance(given, Collection) and getattr(given, "ndim", 1) > 0


def allowed(given: Selection, space: Space, rows: int) -> Lists | NDArray[Any]:
    """Each row's ids; or else for all the rows, some ids or a bool for each atom."""
    array = _lists("allow", _arrays.unordered(given), space, rows)
    if isinstance(array, Lists):
        return array
    if array.dtype == np.bool_:
        space.require_flags("allow", array)
        return array
    listed = space.ids("allow", array)
    if len(listed) == space.length >= 3 and listed.max() <= 1:
        raise ValueError(
            "allow has a 0 or a 1 for each atom, which would be read as ids: give flags as bools"
        )
    return listed


def excluded(given: Selection, space: Space, rows: int) -> Lists | Ids:
    """Each row's ids, or else one id or −1 for each row."""
    array = _lists("exclude", given, space, rows)
    if isinstance(array, Lists):
        return array
    if array.size != rows:
        raise ValueError(
            f"exclude takes an id or a list for each row, and has {array.size} ids for {rows} rows"
        )
    return space.ids("exclude", array, or_none=True)


def native(
    allow: Selection | None,
    exclude: Selection | None,
    threshold: float | Array | None,
    space: Space,
    rows: int,
) -> Native:
    """As the library takes them."""
    allows: Any = None if allow is None else allowed(allow, space, rows)
    if isinstance(allows, np.ndarray):
        is_flags = allows.dtype == np.bool_
        allows = np.packbits(allows, bitorder="little") if is_flags else allows, bool(is_flags)
    limits = None if threshold is None else _arrays.floats("threshold", threshold)
    return (
        allows,
        None if exclude is None else excluded(exclude, space, rows),
        limits if limits is None or limits.ndim else float(limits),
    )

"""Any array as the rows that the library takes, and its results as arrays."""

import operator
from collections.abc import KeysView
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native


class SupportsDLPack(Protocol):
    def __dlpack_device__(self) -> tuple[Any, int]: ...


Array: TypeAlias = ArrayLike | SupportsDLPack
Floats: TypeAlias = NDArray[np.float32]
Ids: TypeAlias = NDArray[np.int64]

_DLPACK_CPU = 1
_DTYPES: dict[str, type] = {"f32": np.float32, "f16": np.float16, "bf16": np.uint16}


class _Export:
    """Passes a DLPack export to NumPy, which has no bf16, with any such numbers as their bits."""

    def __init__(self, source: Any) -> None:
        self.source, self.is_bf16 = source, False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.source.__dlpack__(**options)
        self.is_bf16 = _native.retype_bf16(capsule)
        return capsule


def _on_host(given: Any) -> tuple[NDArray[Any], bool]:
    """A view if there can be one, and whether it holds the bits of bf16 numbers."""
    if type(given) is np.ndarray and given.dtype.kind != "V":
        return given, False
    if np.ma.is_masked(given):
        raise TypeError("an array with masked entries has no plain values")
    if isinstance(given, np.ndarray) or not hasattr(given, "__dlpack__"):
        array = np.asarray(given)
        is_bf16 = array.dtype.name == "bfloat16"
        return (array.view(np.uint16) if is_bf16 else array), is_bf16
    if hasattr(given, "resolve_neg"):
        # DLPack tells of neither PyTorch's autograd nor its views that negate, and PyTorch exports
        # from no card but its current one.
        given = given.detach().resolve_neg().cpu()
    export = _Export(given)
    is_on_host = given.__dlpack_device__()[0] == _DLPACK_CPU
    return np.from_dlpack(export, device=None if is_on_host else "cpu"), export.is_bf16


def _real(name: str, given: Array) -> tuple[NDArray[Any], bool]:
    array, is_bf16 = _on_host(given)
    if array.dtype.kind not in "fiu":
        raise TypeError(f"{name} must be real numbers, not {array.dtype}")
    return array, is_bf16


def _contiguous(array: NDArray[Any], dtype: type) -> NDArray[Any]:
    return array.astype(dtype, order="C", copy=not array.flags.aligned)


@dataclass(slots=True)
class Rows:
    """An array whose last axis is its rows. Halves are held as their bits."""

    values: NDArray[Any]
    precision: str
    #: The other axes. A lone row has one, of length 1.
    outer: tuple[int, ...]

    @classmethod
    def of(cls, name: str, given: Array) -> Self:
        array, is_bf16 = _real(name, given)
        shape = array.shape
        if not shape or shape[-1] == 0:
            raise ValueError(f"{name} must have a last axis to hold each row, not shape {shape}")
        precision = "bf16" if is_bf16 else "f16" if array.dtype.char == "e" else "f32"
        values = array if len(shape) == 2 else array.reshape(-1, shape[-1])
        return cls(values, precision, shape[:-1] or (1,))

    def __len__(self) -> int:
        return len(self.values)

    def is_native(self) -> bool:
        """Whether `native` makes no copy."""
        flags = self.values.flags
        return self.values.dtype == _DTYPES[self.precision] and flags.c_contiguous and flags.aligned

    def native(self, first: int = 0, end: int | None = None) -> tuple[NDArray[Any], int, str]:
        """Some rows, copied only if they are of another type, or are not laid out row by row."""
        values = self.values if first == 0 and end is None else self.values[first:end]
        return _contiguous(values, _DTYPES[self.precision]), values.shape[1], self.precision


def floats(name: str, given: Array) -> Floats:
    array, is_bf16 = _real(name, given)
    if is_bf16:
        return np.asarray(array.astype(np.uint32) << 16).view(np.float32)
    return _contiguous(array, np.float32)


def plain(given: Array) -> NDArray[Any]:
    """Flags or whole numbers, in order."""
    if isinstance(given, (set, frozenset)):
        raise TypeError("a set has no order, and these ids need one: give a list")
    array, is_bf16 = _on_host(list(given) if isinstance(given, KeysView) else given)
    if array.dtype.kind == "f" and isinstance(given, list) and {*map(type, given)} == {int}:
        # NumPy rounds those that are too large for int64.
        return np.array(given, object)
    return floats("", given) if is_bf16 else array


def unordered(given: Any) -> Any:
    """Ids whose order means nothing, so that a set will do."""
    return list(given) if isinstance(given, (set, frozenset)) else given


def whole(name: str, given: Array) -> NDArray[Any]:
    """Integers of any size."""
    array = plain(given)
    is_huge = array.dtype == object and all(type(each) is int for each in array.flat)
    if array.size and array.dtype.kind not in "iu" and not is_huge:
        raise TypeError(f"{name} must be whole numbers, not {array.dtype}")
    return array


def ids(name: str, given: Array, atoms: int | None = None, *, or_none: bool = False) -> Ids:
    """Any ids, or else the numbers of some of so many atoms; flat. With `or_none`, −1 is none."""
    array = whole(name, given).reshape(-1)
    end = 2**53 if atoms is None else atoms
    if array.size and (array.min() < -or_none or array.max() >= end):
        outside = array[(array < -or_none) | (array >= end)][0]
        if atoms is None:
            raise ValueError(f"{name} must be from 0 to 2**53 - 1, not {outside}")
        raise IndexError(f"{name} has {outside}, and there are {atoms} atoms")
    return array.astype(np.int64)


def at_least(least: int, name: str, value: int) -> int:
    if operator.index(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return operator.index(value)


def counts(**given: int | None) -> dict[str, Any]:
    """Settings that are whole numbers, or left out."""
    return {name: n if n is None else at_least(0, name, n) for name, n in given.items()}


def lists(found: tuple[bytearray, bytearray, int], outer: tuple[int, ...]) -> tuple[Floats, Ids]:
    """A search's scores and ids, with its slots as their last axis."""
    scores, atoms, slots = found
    shape = *outer, slots
    return np.ndarray(shape, np.float32, scores), np.ndarray(shape, np.int64, atoms)

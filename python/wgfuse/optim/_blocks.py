"""The tensor that holds an 8-bit moment."""

import re
from collections.abc import Callable, Sequence
from typing import Any, Self

from torch import Tensor

#: What moves, copies or clears one whole. Every property is a `__get__`.
_WHOLE = re.compile(
    "to|cpu|cuda|clone|detach|contiguous|pin_memory|share_memory_|copy_|zero_|zeros_like|__get__"
)
#: What writes to it, or gives a view that could.
_WRITES = re.compile("_?[a-z].*_|__i[a-z]+__|__setitem__|numpy|__array__")


class Blocks(Tensor):
    """Bytes in blocks, each with a scale. An index would not pick the weights that it seems to."""

    #: Its own shape only counts the bytes.
    weights_shape: tuple[int, ...]

    @classmethod
    def of(cls, values: Tensor, weights_shape: Sequence[int]) -> Self:
        blocks = values if isinstance(values, cls) else values.as_subclass(cls)
        blocks.weights_shape = tuple(weights_shape)
        return blocks

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = func.__name__
        is_whole = _WHOLE.fullmatch(name) is not None
        if name == "_foreach_zero_":
            return [each.zero_() for each in args[0]]
        if (is_whole or not _WRITES.fullmatch(name)) and "out" not in (kwargs or {}):
            result = super().__torch_function__(func, types, args, kwargs)  # type: ignore[no-untyped-call]
            parts = result if isinstance(result, (tuple, list)) else [result]
            if not any(isinstance(part, Tensor) for part in parts):
                return result
            if is_whole:
                source = next(each for each in args if isinstance(each, cls))
                return cls.of(result, source.weights_shape)
        raise TypeError(
            f"an int8 moment is packed in blocks, and does not support {name}: change its values "
            "in the optimizer's state_dict(), and load that"
        )

    def __deepcopy__(self, memo: object) -> Tensor:
        return self.clone()

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"<an int8 moment of shape {self.weights_shape}, on {self.device}>"

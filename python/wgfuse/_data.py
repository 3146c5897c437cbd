"""What a run or a pass over data is given, and how it shows its progress."""

import os
import warnings
from collections.abc import Sequence
from types import TracebackType
from typing import Any, Self, TypeAlias

from ._arrays import Array, Rows

Name: TypeAlias = str | os.PathLike[str]
#: An array, the name of a file or a folder, or a list of those.
Data: TypeAlias = Array | Name | Sequence[Array | Name]


def parts(label: str, data: Data) -> list[Any]:
    def is_name(part: object) -> bool:
        return isinstance(part, (str, os.PathLike))

    # A list of rows is one array, and a list of names or of matrices is shards.
    is_shards = isinstance(data, (list, tuple)) and all(
        is_name(part) or getattr(part, "ndim", 0) > 1 for part in data
    )
    shards: Any = data if is_shards else [data]
    return [part if is_name(part) else Rows.of(label, part).native() for part in shards]


def warn(message: str, depth: int) -> None:
    """`depth` is the number of wgfuse's functions that the caller of this one is within."""
    warnings.warn(message, RuntimeWarning, stacklevel=depth + 2)


class Progress:
    """Hears the library's news: it warns, and draws a bar for each stage."""

    def __init__(self, is_shown: bool) -> None:
        self.is_shown = is_shown
        self.stage: str | None = None
        self.bar: Any = None

    def __call__(self, news: dict[str, Any]) -> None:
        if "warning" in news:
            warn(news["warning"], 2)
        elif self.is_shown:
            self._show(**news)

    def _show(self, done: int, label: str | None = None, total: int = 0, **figures: Any) -> None:
        from tqdm.auto import tqdm

        if label is not None and (done == 0 or label != self.stage):
            self._close()
            title, unit = (f"reading {label}", "row") if label else ("training", "step")
            self.bar = tqdm(desc=title, total=total, initial=done, unit=unit, leave=not label)
            self.stage = label
        known = {name: value for name, value in figures.items() if value is not None}
        self.bar.set_postfix(known, refresh=False)
        self.bar.update(done - self.bar.n)

    def _close(self) -> None:
        if self.bar is not None:
            self.bar.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._close()

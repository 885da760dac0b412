"""The progress bar."""

import sys
import threading
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from probclust.runtime import checkpoint

CALL_COST = 5e9
"""In multiplications, of which a core does about 3e10 a second."""
_STEP_OVERHEAD = 1e6
_PATIENCE = 1.0  # seconds before an unasked-for bar appears


class Progress:
    """Counts work between compiled calls. Unasked, it shows only for slow work in a terminal or notebook."""

    def __init__(self, wanted: bool | None, title: str = "", unit: str = "it", total: int | None = None):
        self._bar: Any = None
        self._lock = threading.Lock()
        interactive = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        if wanted or (wanted is None and interactive):
            from tqdm import tqdm

            delay = 0 if wanted else _PATIENCE
            self._bar = tqdm(desc=title, unit=unit, total=total, delay=delay, leave=bool(wanted))

    def advance(self, count: int = 1) -> None:
        checkpoint()
        if self._bar is not None:
            with self._lock:
                self._bar.update(count)

    def spans(self, steps: range, step_cost: float, most: int = 2**62) -> Iterator[np.ndarray]:
        """The first step and the one past the last of compiled calls that take a fraction of a second."""
        length = int(np.clip(CALL_COST / (step_cost + _STEP_OVERHEAD), 1, most))
        for first in steps[::length]:
            last = min(first + length, steps.stop)
            yield np.array([first, last])
            self.advance(last - first)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()

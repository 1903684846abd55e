"""The strong model's answers, as far as the method has called for them."""

from collections.abc import Callable, Hashable, Mapping

import numpy as np

Ask = Callable[[list[int]], Mapping[int, Hashable]]
NO_CLASS = -1


class Answers:
    """Numbers the labels as classes, and asks about no task twice.

    A stored answer stays hidden until the method calls for it. So the method takes the same steps
    whatever is stored, and stored answers need not be a random sample.
    """

    def __init__(self, ask: Ask, known: Mapping[int, Hashable], count: int) -> None:
        self._ask = ask
        self._numbers: dict[Hashable, int] = {}
        self.stored = dict(known)
        self.called = np.zeros(count, bool)
        self.classes = np.full(count, NO_CLASS)

    @property
    def labels(self) -> list[Hashable]:
        return list(self._numbers)

    def number(self, label: Hashable) -> int:
        return self._numbers.setdefault(label, len(self._numbers))

    def call(self, tasks: np.ndarray) -> None:
        """Learn these tasks' classes in at most one round. A task that fails keeps `NO_CLASS`."""
        new = tasks[~self.called[tasks]].tolist()
        if missing := [task for task in new if task not in self.stored]:
            self.stored.update(self._ask(missing))
        self.called[new] = True
        for task in new:
            if task in self.stored:
                self.classes[task] = self.number(self.stored[task])

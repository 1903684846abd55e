"""Kernel ridge regression from vectors to the strong model's labels."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

_CHUNK = 2048
_SHARPNESS = 2.0
_RIDGE = 0.1


class Classifier:
    """Has no random start and one exact solution, so the same answers give the same guesses."""

    def __init__(self, vectors: np.ndarray, classes: np.ndarray, centre: np.ndarray) -> None:
        self._centre = centre
        self._examples = self._directions(vectors)
        self._classes, column = np.unique(classes, return_inverse=True)
        wanted = np.zeros((len(classes), max(2, len(self._classes))), np.float32)
        wanted[np.arange(len(classes)), column] = 1
        self._base = wanted.mean(axis=0)
        kernel = self._kernel(self._examples)
        kernel[np.diag_indices_from(kernel)] += _RIDGE
        self._coefficients = cho_solve(cho_factor(kernel.T, overwrite_a=True), wanted - self._base)

    def guess(self, vectors: np.ndarray, tasks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each task's best class, and its margin over the second best."""
        classes, margins = np.empty(len(tasks), int), np.empty(len(tasks))
        for start in range(0, len(tasks), _CHUNK):
            part = slice(start, start + _CHUNK)
            kernel = self._kernel(self._directions(vectors[tasks[part]]))
            scores = kernel @ self._coefficients + self._base
            classes[part] = self._classes[scores.argmax(axis=1)]
            top = np.partition(scores, -2, axis=1)
            margins[part] = top[:, -1] - top[:, -2]
        return classes, margins

    def _directions(self, vectors: np.ndarray) -> np.ndarray:
        centred = finite(vectors) - self._centre
        lengths = np.linalg.norm(centred, axis=1, keepdims=True)
        return np.asarray(centred / np.maximum(lengths, 1e-12))

    def _kernel(self, directions: np.ndarray) -> np.ndarray:
        kernel: np.ndarray = directions @ self._examples.T
        kernel -= 1
        kernel *= _SHARPNESS
        np.exp(kernel, out=kernel)
        return kernel


def finite(vectors: np.ndarray) -> np.ndarray:
    """A float32 copy, with zero where a value is missing or infinite."""
    copy = vectors.astype(np.float32)
    copy[~np.isfinite(copy)] = 0
    return copy

"""Finding each row's nearest candidates, by spelling and by meaning.

Every pair in a block is scored, so the search is exact. All sums are of whole numbers that a
float32 holds exactly, so a row's candidates do not depend on which rows are searched with it.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbagents._core.errors import missing_extra

_SCORES_AT_ONCE = 16_000_000
_SMALL_BLOCKS_AT_ONCE = 512  # Counted in targets.
_VECTOR_STEPS = 2048
_COMMON_SHARE, _COMMON_ROWS = 1 / 32, 8
_DIGIT = re.compile(r"\d")
_PUNCTUATION = re.compile(r"[^\w\s]|_")
_CJK = re.compile("[\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff]+")


@dataclass(frozen=True)
class Side:
    """The rows of one table. Only rows of equal blocks may match; vectors have unit length."""

    texts: Sequence[str]
    blocks: Sequence[str]
    vectors: np.ndarray | None = None


class Search:
    """Finds the targets nearest to each query; without targets, the nearest other queries."""

    def __init__(self, queries: Side, targets: Side | None) -> None:
        try:
            from sklearn.feature_extraction.text import HashingVectorizer
        except ImportError:
            raise missing_extra("semantic", "The search for candidates") from None
        self._among_queries = targets is None
        targets = targets or queries
        self._query_vectors, self._target_vectors = queries.vectors, targets.vectors

        hasher = HashingVectorizer(
            analyzer=_ngrams, binary=True, norm=None, alternate_sign=False, dtype=np.float32
        )
        asked = hasher.transform(queries.texts)
        self._target_ngrams = asked if self._among_queries else hasher.transform(targets.texts)
        weights = _weights(asked)
        self._target_lengths = np.sqrt(self._target_ngrams @ weights)
        self._query_ngrams = asked.copy()
        self._query_ngrams.data = weights[asked.indices]

        numbers = {block: n for n, block in enumerate(dict.fromkeys(targets.blocks))}
        self._query_blocks = np.array([numbers.get(block, -1) for block in queries.blocks])
        self._target_blocks = np.array([numbers[block] for block in targets.blocks])
        self._block_sizes = np.bincount(self._target_blocks)

    def nearest(self, rows: Sequence[int], k: int) -> np.ndarray:
        """Return ``k`` target positions for each of these queries, best first, padded with -1.

        A block of at most ``k`` targets gives them all. In a larger one, a target that shares no
        n-gram with the query can be found only by its vector. With vectors, the nearest by
        spelling and the nearest by meaning take turns.
        """
        from sklearn.utils.extmath import safe_sparse_dot

        wanted = np.asarray(rows, dtype=np.intp)
        found = np.full((len(wanted), k), -1, dtype=np.intp)
        for places, targets in self._groups(wanted):
            ngrams = self._target_ngrams[targets].T.tocsr()
            lengths = self._target_lengths[targets]
            vectors = (
                None if self._target_vectors is None else _whole(self._target_vectors[targets])
            )
            step = max(1, _SCORES_AT_ONCE // len(targets))
            for start in range(0, len(places), step):
                part = places[start : start + step]
                queries = wanted[part]
                scores = safe_sparse_dot(self._query_ngrams[queries], ngrams, dense_output=True)
                scores /= lengths
                self._rule_out(scores, queries, targets)
                others = self._block_sizes[self._query_blocks[queries]] - self._among_queries
                best = _best(scores, k, above=np.where(others <= k, -np.inf, 0))
                if vectors is not None and self._query_vectors is not None:
                    np.matmul(_whole(self._query_vectors[queries]), vectors.T, out=scores)
                    self._rule_out(scores, queries, targets)
                    best = _in_turns(best, _best(scores, k, above=np.full(len(part), -np.inf)))
                found[part] = np.where(best < 0, -1, targets[best])
        return found

    def _groups(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield places in ``rows`` with their targets: one large block, or several small ones."""
        sizes = self._block_sizes
        small = sizes < _SMALL_BLOCKS_AT_ONCE
        shared = len(sizes) + np.cumsum(sizes * small) // _SMALL_BLOCKS_AT_ONCE
        group = np.where(small, shared, np.arange(len(sizes)))
        blocks = self._query_blocks[rows]
        of_rows, of_targets = np.where(blocks < 0, -1, group[blocks]), group[self._target_blocks]
        for number in np.unique(of_rows[of_rows >= 0]):
            yield np.flatnonzero(of_rows == number), np.flatnonzero(of_targets == number)

    def _rule_out(self, scores: np.ndarray, queries: np.ndarray, targets: np.ndarray) -> None:
        """Give the lowest score to targets of another block, and to each query itself."""
        if len(targets) > self._block_sizes[self._target_blocks[targets[0]]]:
            scores[self._query_blocks[queries, None] != self._target_blocks[targets]] = -np.inf
        if self._among_queries:
            scores[np.arange(len(queries)), np.searchsorted(targets, queries)] = -np.inf


def _ngrams(text: str) -> list[str]:
    """Return each word's n-grams, without case, accents or punctuation: "A-1" reads as "a1"."""
    plain = unicodedata.normalize("NFKD", text).casefold()
    if not plain.isascii():
        plain = "".join(c for c in plain if unicodedata.category(c) not in ("Mn", "Cs"))
    words = _PUNCTUATION.sub("", plain).split() or plain.split()
    padded = [f" {word} " for word in words]
    ngrams = [word[i : i + 3] for word in padded for i in range(len(word) - 2)]
    for word in filter(_DIGIT.search, padded):  # Codes and numbers tell similar rows apart.
        ngrams += [word[i : i + 4] for i in range(len(word) - 3)]
    for run in _CJK.findall(plain):  # These words have one or two characters, and no spaces.
        ngrams += [*run, *(run[i : i + 2] for i in range(len(run) - 1))]
    return ngrams or [" "]


def _weights(ngrams: Any) -> np.ndarray:
    """Weigh down what many queries share, such as "Limited".

    There are only two weights, since a changed weight changes candidates, which are paid for again.
    """
    counts = np.bincount(ngrams.indices, minlength=ngrams.shape[1])
    common = counts > max(_COMMON_ROWS, _COMMON_SHARE * ngrams.shape[0])
    return np.where(common, 1, 4).astype(np.float32)


def _whole(vectors: np.ndarray) -> np.ndarray:
    """Return unit vectors scaled and rounded to whole numbers."""
    scaled: np.ndarray = np.multiply(vectors, _VECTOR_STEPS, dtype=np.float32)
    np.rint(scaled, out=scaled)
    return scaled


def _best(scores: np.ndarray, k: int, above: np.ndarray) -> np.ndarray:
    """Return each row's ``k`` highest columns that score over ``above``; the first wins a tie."""
    best = np.full((len(scores), k), -1, dtype=np.intp)
    # The least of k sections' maxima is at most the k-th score, and leaves few scores to sort.
    width = scores.shape[1]
    sections = np.arange(0, width, max(1, width // (4 * k)))
    maxima = np.sort(np.maximum.reduceat(scores, sections, axis=1), axis=1)
    floors = np.maximum(
        maxima[:, -min(k, len(sections))], np.nextafter(above.astype(np.float32), np.float32(1))
    )
    for row, floor, out in zip(scores, floors, best, strict=True):
        columns = (row >= floor).nonzero()[0]
        columns = columns[(-row[columns]).argsort(kind="stable")[:k]]
        out[: len(columns)] = columns
    return best


def _in_turns(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Merge two rankings of each row by taking from each in turn, with no target twice."""
    merged = np.full_like(first, -1)
    turns = np.stack([first, second], axis=2).reshape(len(first), -1)
    for row, out in zip(turns.tolist(), merged, strict=True):
        kept = [column for column in dict.fromkeys(row) if column >= 0][: len(out)]
        out[: len(kept)] = kept
    return merged

"""Finding each row's nearest candidates, by spelling and by meaning.

Every pair in a block is scored, so the search is exact. All sums are of whole numbers that a
float32 holds exactly, so a row's candidates do not depend on which rows are searched with it.
"""

import functools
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
    short: Sequence[str] | None = None  # the texts without their long columns, if they have any


class _Spelling:
    """The weighted n-grams of the queries, and the n-grams of the targets with their lengths."""

    def __init__(self, queries: Sequence[str], targets: Sequence[str], *, by_queries: bool) -> None:
        try:
            from sklearn.feature_extraction.text import HashingVectorizer
        except ImportError:
            raise missing_extra("semantic", "The search for candidates") from None
        hasher = HashingVectorizer(
            analyzer=_ngrams, binary=True, norm=None, alternate_sign=False, dtype=np.float32
        )
        asked = hasher.transform(queries)
        self.targets = asked if targets is queries else hasher.transform(targets)
        weights = _weights(asked if by_queries else self.targets)
        self.lengths = np.sqrt(self.targets @ weights)
        self.queries = asked.copy()
        self.queries.data = weights[asked.indices]


class Search:
    """Finds the targets nearest to each query; without targets, the nearest other queries.

    The weights come from the targets, so further queries change no query's candidates. Release
    5d9628e took them from the queries and searched only the whole text: ``as_released`` does that.
    """

    def __init__(self, queries: Side, targets: Side | None, *, as_released: bool = False) -> None:
        self._among_queries = targets is None
        targets = targets or queries
        self._query_vectors, self._target_vectors = queries.vectors, targets.vectors
        texts = [(queries.texts, targets.texts)]
        if (queries.short or targets.short) and not as_released:
            texts.insert(0, (queries.short or queries.texts, targets.short or targets.texts))
        self._spellings = [_Spelling(*pair, by_queries=as_released) for pair in texts]

        numbers = {block: n for n, block in enumerate(dict.fromkeys(targets.blocks))}
        self._query_blocks = np.array([numbers.get(block, -1) for block in queries.blocks])
        self._target_blocks = np.array([numbers[block] for block in targets.blocks])
        self._block_sizes = np.bincount(self._target_blocks)

    def nearest(
        self, rows: Sequence[int], k: int, groups: Sequence[int] | None = None
    ) -> np.ndarray:
        """Return ``k`` target positions for each of these queries, best first, padded with -1.

        A block of at most ``k`` targets gives them all. In a larger one, a target that shares no
        n-gram with the query can be found only by its vector.

        The nearest by the short columns and by the whole text take turns. A sum of the
        two scores would let a description drown a title, or an id drown a description. With
        vectors, that ranking takes turns with the nearest by meaning.

        Among queries, ``groups`` may give the group of each. A ranking then has only the nearest
        member of each other group.
        """
        from sklearn.utils.extmath import safe_sparse_dot

        wanted = np.asarray(rows, dtype=np.intp)
        found = np.full((len(wanted), k), -1, dtype=np.intp)
        for places, targets in self._batches(wanted):
            of_targets = None if groups is None else np.asarray(groups)[targets]
            spellings = [
                (one.queries, one.targets[targets].T.tocsr(), one.lengths[targets])
                for one in self._spellings
            ]
            vectors = (
                None if self._target_vectors is None else _whole(self._target_vectors[targets])
            )
            step = max(1, _SCORES_AT_ONCE // len(targets))
            for start in range(0, len(places), step):
                part = places[start : start + step]
                queries, rankings = wanted[part], []
                others = self._block_sizes[self._query_blocks[queries]] - self._among_queries
                for asked, ngrams, lengths in spellings:
                    scores = safe_sparse_dot(asked[queries], ngrams, dense_output=True)
                    scores /= lengths
                    self._rule_out(scores, queries, targets, of_targets)
                    rankings.append(_best(scores, k, above=np.where(others <= k, -np.inf, 0)))
                if vectors is not None and self._query_vectors is not None:
                    np.matmul(_whole(self._query_vectors[queries]), vectors.T, out=scores)
                    self._rule_out(scores, queries, targets, of_targets)
                    rankings.append(_best(scores, k, above=np.full(len(part), -np.inf)))
                best = functools.reduce(_in_turns, rankings)
                found[part] = np.where(best < 0, -1, targets[best])
        return found

    def _batches(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield places in ``rows`` with their targets: one large block, or several small ones."""
        sizes = self._block_sizes
        small = sizes < _SMALL_BLOCKS_AT_ONCE
        shared = len(sizes) + np.cumsum(sizes * small) // _SMALL_BLOCKS_AT_ONCE
        group = np.where(small, shared, np.arange(len(sizes)))
        blocks = self._query_blocks[rows]
        of_rows, of_targets = np.where(blocks < 0, -1, group[blocks]), group[self._target_blocks]
        for number in np.unique(of_rows[of_rows >= 0]):
            yield np.flatnonzero(of_rows == number), np.flatnonzero(of_targets == number)

    def _rule_out(
        self,
        scores: np.ndarray,
        queries: np.ndarray,
        targets: np.ndarray,
        groups: np.ndarray | None,
    ) -> None:
        """Give the lowest score to targets of another block, and to each query itself.

        With the targets' groups, also to a query's own group and to all but the best of any other.
        """
        if len(targets) > self._block_sizes[self._target_blocks[targets[0]]]:
            scores[self._query_blocks[queries, None] != self._target_blocks[targets]] = -np.inf
        if self._among_queries:
            scores[np.arange(len(queries)), np.searchsorted(targets, queries)] = -np.inf
        if groups is not None:
            for row, own in zip(scores, groups[np.searchsorted(targets, queries)], strict=True):
                _keep_best_of_groups(row, groups)
                row[groups == own] = -np.inf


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
    """Weigh down what many rows share, such as "Limited".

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


def _keep_best_of_groups(scores: np.ndarray, groups: np.ndarray) -> None:
    """Give the lowest score to all but the best of each group; the first wins a tie."""
    count = int(groups.max()) + 1
    highest, first = np.full(count, -np.inf, np.float32), np.full(count, len(scores))
    np.maximum.at(highest, groups, scores)
    tied = np.flatnonzero(scores == highest[groups])
    np.minimum.at(first, groups[tied], tied)
    scores[first[groups] != np.arange(len(scores))] = -np.inf


def _in_turns(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Merge two rankings of each row by taking from each in turn, with no target twice."""
    merged = np.full_like(first, -1)
    turns = np.stack([first, second], axis=2).reshape(len(first), -1)
    for row, out in zip(turns.tolist(), merged, strict=True):
        kept = [column for column in dict.fromkeys(row) if column >= 0][: len(out)]
        out[: len(kept)] = kept
    return merged

"""A key that only someone who has several of a table's rows can recover.

The digest of a short text can be guessed by trying every value, and a salt beside it does not help.
So such digests are published only as tags under a key, with a lock that holds the key.

A lock has threshold shares of a secret, one for each of up to 128 rows. A row's digest gives both
the place of its share on the polynomial and the share's mask. Since the places are secret too, no
linear relation between the shares lets a guesser meet in the middle: they must guess ``needed``
rows at once. A share is found by a hint, about three bits longer than a row's number.
A table of one row has no more to offer than that row, so there only scrypt slows the guessing.
"""

from __future__ import annotations

import bisect
import functools
import hashlib
import hmac
import math
import random
import re
from collections.abc import Iterable, Iterator, Sequence

from nbagents._core.values import Json

SHORT = 64  # A row is short if each cell that the model saw has fewer characters.

_PRIME = 2**89 - 1
_KEY_BYTES = 32
_MOST_SHARES, _MOST_HINT_BITS = 128, 27
_MOST_CANDIDATES, _MOST_TRIES, _MOST_SLOW_TRIES = 16, 1000, 32
_VALUES, _WORK_BITS = 10**9, 64  # To guess among so many values must take so much work.
_FORMS = {"salt": "[0-9a-f]{32}", "check": "[0-9a-f]{0,16}", "key": "[0-9a-f]{64}"}
_SHARE = re.compile(r"[0-9a-f]{1,7}-[0-9a-f]{1,23}")


def lock(digests: Iterable[str], key: bytes | None = None) -> tuple[bytes, Json]:
    """Return a key of 32 bytes, by default one made from the rows, and a lock that they open."""
    chosen = _smallest(digests)
    if not chosen or (key is not None and len(key) != _KEY_BYTES):
        raise ValueError(f"A lock needs a row, and a key of {_KEY_BYTES} bytes.")
    rows = len(chosen) if len(chosen) < _MOST_SHARES else _MOST_SHARES * 2**64 / chosen[-1][0]
    bits = min(math.ceil(math.log2(rows)) + 3, _MOST_HINT_BITS)
    # A guesser starts with the hints that the fewest values fit.
    count = min(math.ceil(_WORK_BITS / (math.log2(_VALUES) - bits - 0.6)), len(chosen))
    key = key or _slow(" ".join(digest for _, digest in chosen), "rows")
    salt = _salt(key, count)
    terms = [int.from_bytes(_keyed(key, f"term {n} of {count}")) % _PRIME for n in range(count)]
    shares = []
    for rank, digest in chosen:
        x, mask = _place_and_mask(salt, digest)
        y = sum(term * pow(x, power, _PRIME) for power, term in enumerate(terms))
        shares.append(f"{rank >> 64 - bits:x}-{(y + mask) % _PRIME:x}")
    return key, {
        "bits": bits,
        "needed": count,
        "salt": salt,
        # One or two rows are too few to guard a check that is fast and sure.
        "check": _check(terms[0])[: {1: 0, 2: 1}.get(count, 16)],
        "key": _wrapped(key, terms[0], salt).hex(),
        "shares": shares,
    }


def unlock(lock: Json, digests: Iterable[str]) -> bytes | None:
    """Return a lock's key, if enough of its rows are here. ``ValueError``: it is no lock."""
    return unlock_each([lock], digests)[0]


def unlock_each(locks: Sequence[Json], digests: Iterable[str]) -> list[bytes | None]:
    """Try several locks in one pass over the rows."""
    fitting: dict[int, dict[int, set[str]]] = {}  # by a hint's length and value
    for one in locks:
        needed(one)
        fitting.setdefault(one["bits"], {}).update({hint: set() for hint, _ in _shares(one)})
    for digest in digests if locks else ():
        rank = _rank(digest)
        for bits, hints in fitting.items():
            found = hints.get(rank >> 64 - bits)
            if found is not None and len(found) <= _MOST_CANDIDATES:
                found.add(digest)
    return [_opened(one, fitting[one["bits"]]) for one in locks]


def tag(key: bytes, digest: str) -> str:
    """Return what stands for a digest in public. It is as long, up to 64 characters."""
    return _keyed(key, f"tag {digest}").hex()[: len(digest)]


def needed(lock: Json) -> int:
    """Return how many of its rows open a lock. ``ValueError``: it is no lock."""
    if not (
        isinstance(lock, dict)
        and all(isinstance(lock.get(name), str) for name in _FORMS)
        and all(re.fullmatch(form, lock[name]) for name, form in _FORMS.items())
        and isinstance(shares := lock.get("shares"), list)
        and all(isinstance(share, str) and _SHARE.fullmatch(share) for share in shares)
        and type(lock.get("bits")) is type(lock.get("needed")) is int
        and 1 <= lock["bits"] <= _MOST_HINT_BITS
        and 1 <= lock["needed"] <= len(shares) <= _MOST_SHARES
    ):
        raise ValueError("The lock is damaged.")
    return int(lock["needed"])


def sharing(digests: Iterable[str]) -> list[str]:
    """Return the digests that get a share. Their lock is that of all the rows."""
    return [digest for _, digest in _smallest(digests)]


def _smallest(digests: Iterable[str]) -> list[tuple[int, str]]:
    chosen: list[tuple[int, str]] = []
    for digest in digests:
        row = _rank(digest), digest
        if len(chosen) < _MOST_SHARES or row < chosen[-1]:
            at = bisect.bisect_left(chosen, row)
            if chosen[at : at + 1] != [row]:
                chosen.insert(at, row)
                del chosen[_MOST_SHARES:]
    return chosen


def _rank(digest: str) -> int:
    """Choose the rows and give their hints. With a salt, or with one hash for each purpose, every
    further lock on the same rows would tell more about them."""
    return int.from_bytes(hashlib.blake2b(digest.encode(), digest_size=8, person=b"rank").digest())


def _opened(lock: Json, fitting: dict[int, set[str]]) -> bytes | None:
    salt, count = lock["salt"], lock["needed"]
    points = [
        [
            (x, (share - mask) % _PRIME)
            for x, mask in (_place_and_mask(salt, digest) for digest in sorted(fitting[hint]))
        ]
        for hint, share in _shares(lock)
        if 0 < len(fitting[hint]) <= _MOST_CANDIDATES
    ]
    likely = (one for one in _secrets(points, count) if _check(one).startswith(lock["check"]))
    for _, secret in zip(range(_MOST_SLOW_TRIES), likely, strict=False):
        key = _wrapped(bytes.fromhex(lock["key"]), secret, salt)
        if _salt(key, count) == salt:
            return key
    return None


def _secrets(points: list[list[tuple[int, int]]], count: int) -> Iterator[int]:
    """Yield what one choice of shares after another gives. A share has a point for each row that
    fits its hint, so those with the fewest are the likeliest to be right."""
    points, draw, tried = sorted(points, key=len), random.Random(0), set[object]()
    choices = math.comb(len(points), count) * math.prod(map(len, points))
    for _ in range(_MOST_TRIES):
        if len(tried) == choices:
            return
        shares = draw.sample(points[: draw.randint(count, len(points))], count)
        chosen = frozenset(map(draw.choice, shares))
        if chosen not in tried:
            tried.add(chosen)
            if len(by_place := dict(chosen)) == count:
                yield _at_zero(by_place)


def _at_zero(points: dict[int, int]) -> int:
    """Interpolate by Lagrange's formula, as one fraction, since division is the slow step."""
    top, bottom = 0, 1
    for x, y in points.items():
        above, below = y, 1
        for other in points:
            if other != x:
                above, below = above * other % _PRIME, below * (other - x) % _PRIME
        top, bottom = (top * below + above * bottom) % _PRIME, bottom * below % _PRIME
    return top * pow(bottom, -1, _PRIME) % _PRIME


def _shares(lock: Json) -> list[tuple[int, int]]:
    parts = (share.split("-") for share in lock["shares"])
    return [(int(hint, 16), int(share, 16)) for hint, share in parts]


def _place_and_mask(salt: str, digest: str) -> tuple[int, int]:
    both = _keyed(salt.encode(), digest)
    return int.from_bytes(both[:16]) % _PRIME, int.from_bytes(both[16:]) % _PRIME


def _salt(key: bytes, count: int) -> str:
    return _keyed(key, f"salt {count}").hex()[:32]


def _check(secret: int) -> str:
    return _keyed(b"check", str(secret)).hex()


def _wrapped(key: bytes, secret: int, salt: str) -> bytes:
    """Wrap a key, or unwrap it."""
    return bytes(a ^ b for a, b in zip(key, _slow(str(secret), salt), strict=True))


def _keyed(key: bytes, text: str) -> bytes:
    return hmac.digest(key, text.encode(), "sha256")


@functools.lru_cache(maxsize=1024)
def _slow(secret: str, salt: str) -> bytes:
    return hashlib.scrypt(secret.encode(), salt=salt.encode(), n=2**13, r=8, p=1, dklen=_KEY_BYTES)

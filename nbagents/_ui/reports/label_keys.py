"""What the keys typed into the labelling widget mean."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

_MOVES = {"<": "back", ">": "skip", "-": "undo"}


@dataclass(frozen=True)
class Typed:
    """The meaning of all that is typed for one row.

    ``named`` are the classes that it names, and ``entered`` says that they are to be stored.
    """

    named: tuple[int, ...] = ()
    search: str = ""
    entered: bool = False
    command: str = ""  # back, skip, undo or none
    unknown: str = ""  # a search that found nothing


class Keys:
    """The keys for a list of classes. A key that starts a class's name is no shortcut."""

    def __init__(self, classes: Sequence[str], *, multiple: bool) -> None:
        self._names, self._multiple = [_plain(name) for name in classes], multiple
        starts = {name.strip()[:1] for name in classes}
        numbered = len(classes) <= 9 and not any(start.isdigit() for start in starts)
        self.digits = {str(at + 1): at for at in range(len(classes))} if numbered else {}
        commands = _MOVES | ({"0": "none"} if multiple else {})
        self.commands = {key: name for key, name in commands.items() if key not in starts}

    def find(self, search: str) -> list[int]:
        """Return the classes whose names have every word of a search, the closest first."""
        names, wanted = self._names, _plain(search)
        found = [at for at, name in enumerate(names) if all(w in name for w in wanted.split())]

        def distance(at: int) -> tuple[bool, ...]:
            name = names[at]
            return name != wanted, not name.startswith(wanted), f" {wanted} " not in f" {name} "

        return sorted(found, key=distance)

    def read(self, text: str) -> Typed:
        line, enter, _ = text.partition("\n")
        if line[:1] in self.commands:
            return Typed(command=self.commands[line[0]])
        if not self._multiple and line[:1] in self.digits:
            return Typed((self.digits[line[0]],), entered=True)
        named, search, unknown = list[int](), "", ""
        for term in map(str.strip, line.split(",") if self._multiple else [line]):
            search, keys = "", term.replace(" ", "")
            if all(key in self.digits for key in keys):
                named += [self.digits[key] for key in keys]
            else:
                named += (found := self.find(search := term)[:1])
                unknown = unknown or ("" if found else term)
        return Typed(tuple(named), search, bool(enter), unknown=unknown)


def _plain(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").split())

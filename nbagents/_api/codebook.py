"""``Codebook``: classes with their descriptions, as the type of a field."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import pandas as pd

from nbagents._core.errors import AgentsError
from nbagents._core.fields import describe_classes, is_scale
from nbagents._core.values import Json, blank, encodable, plain

MOST_CLASSES = 1000


class Codebook:
    """The classes that rows are coded into. Use it as a field's type in ``output_schema``.

    Parameters
    ----------
    classes
        Names, or a dict of each name to its description. The model reads the descriptions.
        Numbers in place of the names make a scale, whose column is numeric.
    multiple
        Let a row have any number of classes. They come back as a list, in the codebook's order.

    Attributes
    ----------
    examples, uncovered
        From ``discover``: real rows of each class, and the share of fresh rows that fit none.
        The model sees neither.

    Examples
    --------
    >>> book = nbagents.Codebook({"billing": "charges, refunds", "shipping": "late parcels"})
    >>> out = df.agents.map("What is this about? {text}", output_schema={"topic": book})
    >>> anger = nbagents.Codebook({1: "calm", 2: "annoyed", 3: "furious"})
    >>> df.agents.map("How angry is this? {text}", output_schema={"anger": anger}).anger.mean()
    """

    def __init__(
        self, classes: Iterable[str | float] | Mapping[Any, str | None], *, multiple: bool = False
    ) -> None:
        if not isinstance(multiple, bool):
            raise AgentsError(f"multiple must be True or False, not {multiple!r}.")
        self._classes, self._multiple = _checked(_pairs(classes)), multiple
        if multiple and is_scale(self):
            raise AgentsError(
                "A row has one point on a scale. Leave out multiple, or name the classes with text."
            )
        self.examples: dict[str, list[str]] = {}
        self.uncovered: float | None = None

    @property
    def classes(self) -> dict[Any, str]:
        """Each class's description, which may be empty, by its name."""
        return dict(self._classes)

    @property
    def multiple(self) -> bool:
        """Whether a row can have several classes."""
        return self._multiple

    @classmethod
    def read(
        cls,
        path: str | os.PathLike[str],
        *,
        encoding: str | None = None,
        header: int | Sequence[int] | Sequence[str] | Literal["infer"] = "infer",
        sheet: str | int | None = None,
    ) -> Codebook:
        """Read a file that ``save`` wrote, or any table with a column of class names.

        ``encoding``, ``header`` and ``sheet`` are those of ``spawn_agents_on_csv``.

        Examples
        --------
        >>> nbagents.Codebook(["billing", "shipping"]).save("codebook.csv")
        >>> nbagents.Codebook.read("codebook.csv").classes
        {'billing': '', 'shipping': ''}
        """
        from nbagents._files import codebook_file

        source = Path(path).expanduser().absolute()
        stored = codebook_file.read(source, encoding, header, sheet)
        try:
            book = cls(_checked(stored.classes), multiple=stored.multiple)
        except AgentsError as error:
            raise AgentsError(f"{source.name}: {error}") from None
        book.examples = {name: stored.examples[name] for name in book if name in stored.examples}
        return book

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a file for a colleague to edit: CSV, TSV, xlsx, YAML or JSON, by its name.

        Examples
        --------
        >>> nbagents.Codebook(["billing", "shipping"]).save("codebook.csv")
        """
        from nbagents._files import codebook_file

        target = Path(path).expanduser().absolute()
        stored = codebook_file.Stored(list(self._classes.items()), self.multiple, self.examples)
        codebook_file.write(stored, target)
        return target

    def to_frame(self) -> pd.DataFrame:
        """Return each class's ``name`` and ``description``, and its ``examples`` if it has any.

        Examples
        --------
        >>> nbagents.Codebook({"billing": "charges, refunds"}).to_frame()
        """
        frame = pd.DataFrame(list(self._classes.items()), columns=["name", "description"])
        if self.examples:
            frame["examples"] = pd.Series([self.examples.get(name, []) for name in self])
        return frame

    def __iter__(self) -> Iterator[Any]:
        return iter(self._classes)

    def __len__(self) -> int:
        return len(self._classes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Codebook) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> object:
        return tuple(self._classes.items()), self._multiple

    def __or__(self, other: Any) -> Any:
        """Let ``book | None`` be a field that may have no class."""
        return Annotated[Any, self] | other

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        one = core_schema.literal_schema(list(self))
        return core_schema.list_schema(one) if self.multiple else one

    def __get_pydantic_json_schema__(self, core: Any, handler: Any) -> Json:
        schema: Json = {"enum": list(self), "type": "string"}
        if is_scale(self):
            schema["type"] = "integer" if all(type(point) is int for point in self) else "number"
        if self.multiple:
            schema = {"type": "array", "items": schema, "uniqueItems": True}
        elif not any(self._classes.values()):  # the same task as a plain list of choices
            return dict(handler(core))
        return schema | {"description": describe_classes(self._classes, multiple=self.multiple)}

    def __repr__(self) -> str:
        return f"<Codebook: {self._headline()}>"

    def _repr_html_(self) -> str:
        frame = self.to_frame()
        if self.examples:
            frame["examples"] = [" | ".join(f"{t:.120}" for t in texts) for texts in frame.examples]
        table = frame.to_html(border=0, index=False, justify="left")
        return f'<div class="tex2jax_ignore mathjax_ignore"><p>{self._headline()}</p>{table}</div>'

    def _headline(self) -> str:
        text = f"{len(self):,} classes, {'several' if self.multiple else 'one'} to a row"
        text = f"a scale of {len(self):,} points" if is_scale(self) else text
        unfit = self.uncovered
        return text if unfit is None else f"{text}; {unfit:.0%} of fresh rows fit none"


def _pairs(classes: Any) -> list[tuple[Any, Any]]:
    if isinstance(classes, Codebook):
        return list(classes.classes.items())
    if isinstance(classes, pd.DataFrame) and "name" in classes:
        texts = classes["description"] if "description" in classes else [None] * len(classes)
        return list(zip(classes["name"], texts, strict=True))
    labelled = isinstance(classes, pd.Series) and not pd.api.types.is_integer_dtype(classes.index)
    if isinstance(classes, Mapping) or labelled:
        return list(classes.items())
    if isinstance(classes, str | bytes | pd.DataFrame) or not isinstance(classes, Iterable):
        raise AgentsError(
            "A Codebook takes a list of names, or a dict of name to description, not "
            f"{classes!r:.60}. For a file, use Codebook.read(path)."
        )
    names = sorted(classes, key=str) if isinstance(classes, set | frozenset) else classes
    return [(name, None) for name in names]


def _checked(pairs: Sequence[tuple[Any, Any]]) -> dict[Any, str]:
    if not 0 < len(pairs) <= MOST_CLASSES:
        raise AgentsError(f"A codebook needs 1 to {MOST_CLASSES:,} classes, not {len(pairs):,}.")
    classes, folded, pairs = {}, dict[str, Any](), plain(pairs)
    scale = is_scale([given for given, _ in pairs])
    for given, description in pairs:
        if not scale and (not isinstance(given, str) or blank(given)):
            raise AgentsError(
                f"A class needs a name that is text, not {given!r}. In a scale, all are numbers."
            )
        if not isinstance(description, str | None):
            raise AgentsError(f"A description must be text, not {description!r:.40}.")
        name = _point(given) if scale else _one_line(given)
        if (key := str(name).casefold()) in folded:
            raise AgentsError(
                f"Two classes have one name: {folded[key]!r} and {given!r}. Merge them, or rename "
                "one."
            )
        classes[name], folded[key] = _one_line(description or ""), given
    return classes


def _point(number: float) -> float:
    """A spreadsheet writes 1.0 as 1, which must not make another question of a saved scale."""
    return int(number) if number == int(number) else number


def _one_line(text: str) -> str:
    return encodable(" ".join(text.split()))

"""A codebook as a table or a YAML file, which people edit by hand."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from nbagents._core.decoding import NAME_THE_ENCODING, read_bytes, text_of
from nbagents._core.errors import AgentsError
from nbagents._core.fields import is_scale
from nbagents._files import export
from nbagents._files import read as files

_DOCUMENTS = (".yaml", ".yml", ".json")
_NAMES = ("name", "class", "label", "code", "category", "theme", "topic", "intent")
_DESCRIPTIONS = ("description", "definition", "meaning")
_YES, _NO = {"yes", "y", "true", "1", "x"}, {"no", "n", "false", "0"}
_OTHERS = ("multiple", "scale", "examples")
_POINT = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
_REMARK = re.compile(r": |[.!]\s*$|(\S+\s+){6}")
_ESCAPED = re.compile(r"^'(?='*\s*[=+\-@＝＋－＠])")  # as an export keeps text from being a formula


@dataclass(frozen=True)
class Stored:
    """What a codebook's file holds. Its names are not yet checked."""

    classes: list[tuple[Any, Any]]
    multiple: bool
    examples: dict[str, list[str]]

    @property
    def flag(self) -> tuple[str, bool]:
        """What its file says of the whole. A scale is marked, since codes such as 01 are text."""
        scale = is_scale(name for name, _ in self.classes)
        return ("scale", True) if scale else ("multiple", self.multiple)


def write(book: Stored, path: Path) -> None:
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".tsv", ".xlsx", *_DOCUMENTS):
        raise AgentsError(f"End the name of {path.name} in .csv, .tsv, .xlsx, .yaml or .json.")
    if suffix in _DOCUMENTS:
        return _write_document(book, path)
    names, descriptions = map(list, zip(*book.classes, strict=True))
    columns: dict[str, list[Any]] = {"name": names, "description": descriptions}
    # On every row, so that it survives a colleague's sorting and deleting.
    flag, is_set = book.flag
    columns[flag] = ["yes" if is_set else "no"] * len(names)
    if book.examples:
        examples = (book.examples.get(name, ()) for name in names)
        columns["examples"] = ["\n".join(" ".join(t.split()) for t in ts) for ts in examples]
    # An apostrophe of the user's own is doubled, since reading takes one off.
    kept = [
        (name, [_ESCAPED.sub("''", c) if isinstance(c, str) else c for c in cells])
        for name, cells in columns.items()
    ]
    export.write_table(kept, path, styled=True)


def _write_document(book: Stored, path: Path) -> None:
    document: dict[str, Any] = dict([book.flag], classes=dict(book.classes))
    document |= {"examples": book.examples} if book.examples else {}
    if path.suffix.lower() == ".json":
        text = json.dumps(document, ensure_ascii=False, indent=2)
    else:
        text = yaml.safe_dump(document, allow_unicode=True, sort_keys=False)
    with export.replacing(path) as draft:
        draft.write_text(text, "utf-8")


def read(path: Path, encoding: str | None, header: object, sheet: object) -> Stored:
    if path.suffix.lower() in _DOCUMENTS:
        if sheet is not None or not (isinstance(header, str) and header == "infer"):
            raise AgentsError(f"{path.name} is not a table, so leave out header= and sheet=.")
        return _read_document(path, encoding)
    frame, _ = files.read(
        path,
        lambda names: _column(names, _NAMES) is not None,
        encoding,
        header,
        sheet,
        uses=lambda name, _: name.lower() in (*_NAMES, *_DESCRIPTIONS, *_OTHERS),
        remedy=NAME_THE_ENCODING,
    )
    if (name := _column(frame.columns, _NAMES)) is None:
        raise AgentsError(
            f"{path.name} has no column of class names. Head one 'name', and another "
            "'description'. If it has no header, pass header=['name', 'description']."
        )

    def cells(*headers: str) -> list[str]:
        column = _column(frame.columns, headers)
        return [""] * len(frame) if column is None else [_ESCAPED.sub("", c) for c in frame[column]]

    names, descriptions = cells(name.strip().lower()), cells(*_DESCRIPTIONS)
    classes = [pair for pair in zip(names, descriptions, strict=True) if "".join(pair).strip()]
    # Where the classes have more than a name, a lone sentence below them may be a remark.
    rest = zip(names, descriptions, cells("multiple", "scale"), strict=True)
    lone = {name for name, *others in rest if not {cell.strip() for cell in others} - {"", name}}
    last = classes[-1][0] if classes else ""
    if len(lone - {""}) < len(classes) and last in lone and _REMARK.search(last):
        raise AgentsError(
            f"{path.name} ends in {last!r}, which may be a note or a class. Delete it if it is a "
            "note, or give it a description."
        )
    texts = zip(names, cells("examples"), strict=True)
    examples = {name.strip(): text.splitlines() for name, text in texts if text.strip()}
    return _stored(classes, cells, examples, path)


def _stored(
    classes: list[tuple[Any, Any]],
    cells: Callable[[str], Iterable[Any]],
    examples: dict[str, list[str]],
    path: Path,
) -> Stored:
    """``cells`` gives what the file says under a heading."""
    multiple, scale = (_said(cells(flag)) for flag in ("multiple", "scale"))
    if not (multiple <= _YES or multiple <= _NO):
        raise AgentsError(
            f"'multiple' in {path.name} says {sorted(multiple)}. It is for the whole codebook: "
            "make it yes everywhere, or no."
        )
    if scale and scale <= _YES:
        classes = [(_point(name, path), description) for name, description in classes]
    return Stored(classes, bool(multiple & _YES), examples)


def _point(name: Any, path: Path) -> float:
    if not _POINT.fullmatch(text := str(name).strip()):
        raise AgentsError(
            f"{path.name} is a scale, and {name!r} is no number. Write it like 3 or -0.5, or set "
            "'scale' to no."
        )
    return float(text)


def _column(header: Iterable[str], names: Iterable[str]) -> str | None:
    columns = {column.strip().lower(): column for column in header}
    return next((columns[name] for name in names if name in columns), None)


def _said(cells: Iterable[Any]) -> set[str]:
    return {str(cell).strip().lower() for cell in cells} - {""}


def _read_document(path: Path, encoding: str | None) -> Stored:
    """Read YAML's nodes, since its values would drop a repeated name and turn "no" into False."""
    text = text_of(read_bytes(path), path.name, encoding, NAME_THE_ENCODING)
    try:
        root = yaml.compose(text.expandtabs(), yaml.SafeLoader)
    except yaml.YAMLError as error:
        raise AgentsError(f"Cannot read {path}: {error}") from None
    top = dict(_entries(root))
    classes = [(name, _text(node)) for name, node in _entries(top.get("classes"))]
    if not classes:
        raise AgentsError(f"{path.name} needs 'classes', with a description for each name.")
    examples = {
        str(name): [str(text) for text, _ in _entries(node)]
        for name, node in _entries(top.get("examples"))
    }
    return _stored(classes, lambda flag: [_text(top.get(flag)) or ""], examples, path)


def _entries(node: Any) -> list[tuple[Any, Any]]:
    if isinstance(node, yaml.MappingNode):
        return [(key.value, value) for key, value in node.value]
    items = node.value if isinstance(node, yaml.SequenceNode) else []
    return [(item.value, None) for item in items]


def _text(node: Any) -> Any:
    return None if node is None or node.tag.endswith(":null") else node.value

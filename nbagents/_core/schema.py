"""The three forms of ``output_schema``, and the validation of answers."""

from __future__ import annotations

import copy
import json
import re
import typing
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from types import GenericAlias
from typing import Annotated, Any, Literal, Protocol

from nbagents._core import limits, sourced
from nbagents._core.answer_text import decode, read_loosely
from nbagents._core.errors import AgentsError
from nbagents._core.faults import InvalidAnswer, MalformedAnswer
from nbagents._core.fields import (
    BY_NAME,
    QUOTE,
    SOURCED,
    described,
    fields_of,
    options,
    resolve,
    result_fields,
    subschemas,
)
from nbagents._core.mending import Mender, is_wrapped, miscased
from nbagents._core.values import Json, dumps, plain

ANSWER = "answer"  # among a result's extras: the answer that it was made from

_FENCE = re.compile(r"\s*```(?:json)?(.*)```\s*", re.DOTALL | re.IGNORECASE)
_FORMS = (
    'Give a dict such as {"team": ["billing", "other"], "urgent": bool}, '
    "a Pydantic model, or a JSON Schema of an object."
)


class _Quoted:
    """The mark that makes a string field a quotation."""

    def __get_pydantic_json_schema__(self, core: Any, handler: Any) -> Json:
        return {**handler(core), QUOTE: True, "description": "An exact quotation from the source."}


Quote = Annotated[str, _Quoted()]
"""The type of a field that must occur, word for word, in the row or in a tool's result.

Examples
--------
>>> df.agents.map("Is {review} a complaint?", output_schema={"why": Quote, "complaint": bool})
"""


class Result(dict[str, Any]):
    """What a schema has made of an ``answer``."""

    answer: Json

    @classmethod
    def of(cls, result: Json, answer: Json) -> Result:
        (made := cls(result)).answer = answer
        return made


class Evidence(Protocol):
    """What an agent has read. Both methods raise ``InvalidAnswer``."""

    def check_quotation(self, quotation: str) -> None: ...

    def source_of(self, claim: sourced.Claim) -> str: ...


class Schema:
    """A checked ``output_schema``. ``json`` is its JSON Schema.

    ``result_json`` describes results where they differ from answers, as through a Pydantic alias.
    """

    json: Json
    # In a store that a release has written to: what refreshes a result that has no answer.
    without_answer: Callable[[str, Callable[[], Mapping[str, Any]]], str | None] | None = None

    def __init__(self, given: Any) -> None:
        _check_depth(given)
        try:
            key = _key(given)
        except Exception:  # It may differ from an equal-looking one, or it is refused below.
            self._build(given)
        else:
            vars(self).update(_built(_Keyed(key, given)))
            self.json = copy.deepcopy(self.json)

    def _build(self, given: Any) -> None:
        self.model: Any = None
        self._strict = self.runs_code = False  # ``runs_code``: it has functions of the user's
        if isinstance(given, type) and hasattr(given, "model_json_schema"):
            self.model = given
        elif hasattr(given, "__get_pydantic_core_schema__"):
            raise AgentsError('A Codebook is the type of a field: output_schema={"topic": book}.')
        elif not isinstance(given, Mapping) or not given:
            raise AgentsError(f"output_schema cannot be {given!r}. {_FORMS}")
        elif not is_json_schema(given):
            self.model, self._strict = _model_of(given), True
        self.json = self._from_model() if self.model else _checked(plain(given))
        _check_depth(self.json)
        if not all(
            form.get("type", "object") == "object" for form in options(self.json, self.json)
        ):
            raise AgentsError(f"output_schema must describe an object with fields. {_FORMS}")
        self._marked = self.json
        self.result_json: Json | None = None
        if self.model:
            from nbagents._core.pydantic_schemas import marked_schema, result_schema, runs_code

            self.runs_code = runs_code(self.model.__pydantic_core_schema__)
            self._marked = marked_schema(self.model)
            self.result_json = result_schema(self.model, self.json)
        self._unflattened = self.result_json or self.json
        flat = sourced.flat_schema(self._unflattened)
        self._sourced = any(node.get(SOURCED) for node in subschemas(self.json))
        self.result_json = flat or self.result_json
        self.fields = result_fields(self.json, self.result_json)
        self._names = {each.name for each in fields_of(self.json)}
        self._scales = [each.name for each in fields_of(self.json) if each.ordered]
        self._closed = not any(  # No key but the fields has a meaning.
            form.get("additionalProperties") or form.get("patternProperties")
            for form in options(self.json, self.json)
        )
        self._by_name = any(node.get(BY_NAME) for node in subschemas(self._marked))
        self._written = self.result_json or self.json
        nodes = list(subschemas(self.json))
        self._quoting = any(node.get(QUOTE) for node in nodes)
        self._has_sets = any(node.get("uniqueItems") for node in nodes)
        self._hides_quotes = _quote_count(self._written) < _quote_count(self.json)
        self._optional = any(
            set(n.get("properties", ())) - set(n.get("required", ())) for n in nodes
        )

    def _from_model(self) -> Json:
        from pydantic import PydanticUserError

        try:
            schema: Json = self.model.model_json_schema()
        except PydanticUserError as error:
            raise AgentsError(f"output_schema has no JSON form: {error.message}") from None
        for node in subschemas(schema):
            node.pop("title", None)  # Titles repeat the names, and every row would pay for them.
        return schema

    @property
    def rechecks(self) -> bool:
        """Whether a result that is the model's own answer can change or be refused on reuse."""
        plain_fields = self._strict and not self.runs_code and self.result_json is None
        return self.model is not None and not plain_fields

    def read(
        self,
        answer: str | Json,
        cells: Mapping[str, Any] | None,
        notes: list[str],
        evidence: Evidence | None = None,
    ) -> Json:
        """Return the result of a model's answer, or raise ``InvalidAnswer``.

        A near miss with one reading is mended, and ``notes`` gets a line on each change.
        """
        value, result = self._mended(answer, cells, notes)
        if evidence and self._quoting:
            hidden = _quotations(value, self.json) if self._hides_quotes else []
            for quotation in _quotations(result, self._written) + hidden:
                evidence.check_quotation(quotation)
        if evidence and self._sourced and self._check_claims(value, evidence):
            return self.validate(value, cells)
        return result

    def _check_claims(self, answer: Json, evidence: Evidence) -> bool:
        """Give each source in an answer its proper name, and say if any had another."""
        problems: list[tuple[Iterable[Any], str]] = []
        renamed = False
        for claim in sourced.claims(answer, self.json):
            try:
                source = None if claim.given["value"] is None else evidence.source_of(claim)
            except InvalidAnswer as problem:
                problems.append(([claim.field], str(problem)))
            else:
                renamed |= source != claim.given["source"]
                claim.given["source"] = source
        if problems:
            raise InvalidAnswer(
                f"{_invalid(problems, 1000)}. If no source states a value, give null"
            )
        return renamed

    def _mended(
        self, answer: str | Json, cells: Mapping[str, Any] | None, notes: list[str]
    ) -> tuple[Json, Json]:
        """Return an answer as it was accepted, and its result."""
        value = _read_text(answer, notes) if isinstance(answer, str) else answer
        try:
            if not (self._optional and self._has_strays(value)):
                return value, self._accepted(value, cells, mended=bool(notes))
            problem = None
        except InvalidAnswer as found:
            problem = found
        before, converts = len(notes), self._strict or self.model is None
        try:
            value = Mender(self._marked, notes, converts=converts).answer(value)
        except RecursionError:
            raise InvalidAnswer("the answer nests too deeply") from None
        if problem and len(notes) == before:
            raise problem
        return value, self._accepted(value, cells, mended=bool(notes))

    def _has_strays(self, value: Any) -> bool:
        """A value under the wrong key would pass as an optional field that was left out."""
        return isinstance(value, dict) and (
            is_wrapped(value, list(options(self.json, self.json)))
            or any(
                isinstance(inner, dict) and miscased(inner, forms)
                for inner, forms in self._parts(value)
            )
        )

    def _parts(self, value: Json) -> Iterable[tuple[Any, list[Json]]]:
        """Return the parts of an answer to search for keys. A flat one with known keys has none."""
        flat = not any(isinstance(item, dict | list) for item in value.values())
        return (
            () if flat and value.keys() <= self._names else described(value, [self.json], self.json)
        )

    def _accepted(self, value: Any, cells: Mapping[str, Any] | None, *, mended: bool) -> Json:
        if isinstance(value, dict) and self._names:
            echoed = None if "properties" in self._names else value.get("properties")
            if isinstance(echoed, dict) and self._names <= echoed.keys():
                raise InvalidAnswer("that is the schema; give an object that fits it")
            if (mended or (value and self._closed)) and self._names.isdisjoint(value):
                raise InvalidAnswer(f"the object has none of the fields {sorted(self._names)}")
        return self.validate(value, cells)

    def validate(self, answer: Any, cells: Mapping[str, Any] | None = None) -> Json:
        """Return the result that a parsed answer stands for, or raise ``InvalidAnswer``.

        Pydantic validators get the row's ``cells`` as ``info.context``.
        """
        result = self.checked(answer, cells)
        if not self._sourced:
            return result
        return Result.of(sourced.flattened(result, [self._unflattened], self._unflattened), answer)

    def checked(self, answer: Any, cells: Mapping[str, Any] | None) -> Json:
        """Validate an answer, and leave each ``Sourced`` field as the object that it is there."""
        if not isinstance(answer, dict):
            raise InvalidAnswer("the answer must be a JSON object")
        if self._sourced:
            sourced.settle_not_found(answer, self.json)
        if self._optional:
            self._drop_filler(answer)
        if self._has_sets:
            self._order_sets(answer)
        if self.model is None:
            if problems := [
                (e.absolute_path, e.message) for e in self._validator.iter_errors(answer)
            ]:
                raise _invalid(problems)
            return answer
        for name in self._scales if self._strict else ():
            if isinstance(answer.get(name), bool):  # Pydantic would take true for the point 1.
                raise _invalid([([name], "give a number")])
        return self.through_model(answer, cells, by_name=self._by_name)

    def through_model(
        self, answer: Json, cells: Mapping[str, Any] | None, *, by_name: bool
    ) -> Json:
        from pydantic import ValidationError

        try:
            parsed = self.model.model_validate_json(
                dumps(answer), strict=self._strict or None, context=cells, by_name=by_name or None
            )
        except ValidationError as error:
            raise _invalid([(e["loc"], e["msg"]) for e in error.errors()]) from None
        return Result.of(json.loads(parsed.model_dump_json(by_alias=True)), answer)

    def check_entries(
        self, answer: Json, lists: Collection[tuple[str, ...]], cells: Mapping[str, Any] | None
    ) -> None:
        """Put the entries of some lists to a Pydantic model, though other fields are unknown."""
        if self.model is None or not lists:
            return
        from pydantic import ValidationError

        try:
            self.model.model_validate_json(
                dumps(answer), context=cells, by_name=self._by_name or None
            )
        except ValidationError as error:
            found = [(e["loc"], e["msg"]) for e in error.errors()]
            inside = [
                (at, text) for at, text in found if any(at[:-1][: len(p)] == p for p in lists)
            ]
            if inside:
                raise _invalid([*inside]) from None
        except Exception:  # The user's validators were written for whole answers.
            return

    def entries(self, result: Json) -> dict[str, str]:
        """Return what to store with a result, so that it can be validated again on reuse."""
        if isinstance(result, Result) and (self.runs_code or result.answer != result):
            return {ANSWER: dumps(result.answer)}
        return {}

    def refreshed(
        self, stored: str, answer: str | None, cells: Callable[[], Mapping[str, Any]]
    ) -> str | None:
        """Return the result that a stored answer has under today's code, or None to ask again.

        ``answer`` is what ``entries`` kept. Without one, the result is the model's own answer.
        """
        if answer is None and self.without_answer:
            return self.without_answer(stored, cells)
        if answer is None and not self.rechecks:
            return stored
        try:
            result = self.validate(
                json.loads(answer or stored), cells() if self.runs_code else None
            )
        except Exception:  # A validator of the user's may raise anything.
            return None
        return stored if result == json.loads(stored) else dumps(result)

    def refuses(self, result: str, cells: Mapping[str, Any]) -> bool:
        """Say if the user's validators refuse, for one row, the result of another."""
        from pydantic import ValidationError

        try:
            self.model.model_validate_json(result, context=cells, by_name=True)
        except ValidationError as error:  # A result need not have the types and names of an answer.
            return any(
                e["type"] in ("value_error", "assertion_error") or "url" not in e
                for e in error.errors()
            )
        except Exception:
            return True
        return False

    def _drop_filler(self, answer: Json) -> None:
        """Strict servers must write every field, and write null for one that they leave out."""
        for value, forms in list(described(answer, [self.json], self.json)):
            for form in forms if isinstance(value, dict) else ():
                for name, node in form.get("properties", {}).items():
                    optional = name not in form.get("required", ())
                    if optional and value.get(name, "") is None and not self._nullable(node):
                        del value[name]

    def _order_sets(self, answer: Json) -> None:
        """Put a set of choices in their declared order, each once, so that equal sets look it."""
        for value, forms in list(described(answer, [self.json], self.json)):
            for form in forms if isinstance(value, list) else ():
                parts = options(form.get("items"), self.json) if form.get("uniqueItems") else ()
                listed = [part.get("enum", [part.get("const")]) for part in parts]
                choices = {dumps(choice): choice for values in listed for choice in values}
                if (given := set(map(dumps, value))) <= choices.keys():
                    value[:] = [choice for text, choice in choices.items() if text in given]

    def _nullable(self, node: Any) -> bool:
        return any("null" in form.get("type", "") for form in options(node, self.json))

    @cached_property
    def _validator(self) -> Any:
        kind = _dialect(self.json)
        return kind(self.json, format_checker=kind.FORMAT_CHECKER)

    def __getstate__(self) -> Json:
        return {
            key: value
            for key, value in vars(self).items()
            if key not in ("_validator", "without_answer")
        }


@dataclass(frozen=True)
class _Keyed:
    key: object
    given: Any = field(compare=False)


@lru_cache(maxsize=64)
def _built(keyed: _Keyed) -> Json:
    schema = object.__new__(Schema)
    schema._build(keyed.given)
    return vars(schema)


def _key(given: Any) -> object:
    """Return a key for a schema. 1, 1.0 and True differ in it, as do two orders of choices."""
    if type(given) in (str, int, float, bool, type(None), _Quoted):
        return type(given), given
    if type(given) in (dict, list, tuple):
        return type(given), tuple(map(_key, given.items() if type(given) is dict else given))
    if origin := typing.get_origin(given):
        return origin, _key(typing.get_args(given))
    if isinstance(given, type) and hasattr(given, "model_json_schema"):
        # A class may be rebuilt, and a function of its own may write its schema.
        return given, dumps(given.model_json_schema()), given.__pydantic_validator__  # type: ignore[attr-defined]
    if isinstance(given, type) and given.__module__ in ("builtins", "datetime", "decimal"):
        return given
    raise TypeError(given)


def _quotations(value: Json, schema: Json) -> list[str]:
    found = described(value, [schema], schema)
    return [v for v, forms in found if isinstance(v, str) and any(f.get(QUOTE) for f in forms)]


def _quote_count(schema: Json) -> int:
    return sum(bool(node.get(QUOTE)) for node in subschemas(schema))


def _read_text(text: str, notes: list[str]) -> Any:
    try:
        return parse_answer(text, decode)
    except MalformedAnswer as problem:
        try:
            return read_loosely(text, notes)
        except (ValueError, RecursionError):
            raise problem from None


def parse_answer(text: str, loads: Callable[[str], Any] = json.loads) -> Any:
    """Read a model's JSON, which some servers wrap in a Markdown fence."""
    fenced = _FENCE.fullmatch(text)
    try:
        value = loads(fenced[1] if fenced else text)
        dumps(value)  # NaN and 1e999 parse, but are no JSON values.
    except (ValueError, RecursionError) as error:
        reason = f"is not JSON ({error})" if text.strip() else "is empty"
        raise MalformedAnswer(f"the answer {reason}") from None
    return value


def _invalid(problems: list[tuple[Iterable[Any], str]], width: int = 300) -> InvalidAnswer:
    lines = [
        f"{'.'.join(map(str, path)) or 'answer'}: {text[:width]}" for path, text in problems[:5]
    ]
    return InvalidAnswer("; ".join(lines))


def is_json_schema(given: Mapping[Any, Any]) -> bool:
    typed = isinstance(given.get("type"), str) and given["type"] == "object"
    return typed or any(str(key).startswith("$") for key in given)


def _dialect(schema: Json) -> Any:
    from jsonschema import Draft202012Validator, validators

    return validators.validator_for(schema, default=Draft202012Validator)


def _checked(schema: Json) -> Json:
    from jsonschema import SchemaError

    try:
        _dialect(schema).check_schema(schema)
    except SchemaError as error:
        where = "/".join(map(str, error.absolute_path))
        raise AgentsError(f"output_schema is invalid at {where!r}: {error.message}") from None
    for reference in [node["$ref"] for node in subschemas(schema) if "$ref" in node]:
        try:
            resolve(reference, schema)
        except (LookupError, TypeError, ValueError):
            raise AgentsError(
                f"output_schema refers to {reference!r}, which is not in it. Put it under $defs."
            ) from None
    return schema


def _model_of(fields: Mapping[Any, Any]) -> Any:
    import pydantic

    members: Json = {}
    for position, (name, kind) in enumerate(fields.items()):
        if not isinstance(name, str) or not name:
            raise AgentsError(f"A field of output_schema needs a name, not {name!r}. {_FORMS}")
        members[f"field_{position}"] = (type_of(name, kind), pydantic.Field(alias=name))
    try:
        return pydantic.create_model("Answer", __config__={"extra": "forbid"}, **members)
    except (pydantic.PydanticUserError, TypeError) as error:
        problem = str(error).split(". ")[0]
        raise AgentsError(f"output_schema has a type with no JSON form: {problem}.") from None


def type_of(name: str, kind: Any) -> Any:
    if isinstance(kind, Mapping) and kind and not is_json_schema(kind):
        return _model_of(kind)
    if not isinstance(kind, type) and hasattr(kind, "__get_pydantic_core_schema__"):  # a codebook
        return Annotated[Any, kind]
    if isinstance(kind, type) or type(kind).__module__ in ("typing", "types"):
        return kind
    if isinstance(kind, Collection) and not isinstance(kind, str | bytes | Mapping):
        choices = list(kind)
        if isinstance(kind, list) and len(choices) == 1 and _describes_records(choices[0]):
            return GenericAlias(list, type_of(name, choices[0]))
        values = plain(set(choices) if isinstance(kind, set | frozenset) else choices)
        if values and not any(isinstance(choice, type | list | dict) for choice in choices):
            return Literal[tuple(values)]
    raise AgentsError(
        f"The field {name!r} of output_schema must be a type, such as str or list[str], a list "
        f'of choices, or a list of records such as [{{"amount": float}}], not {kind!r}. A JSON '
        'Schema needs "type": "object" at its top.'
    )


def _describes_records(item: Any) -> bool:
    is_model = isinstance(item, type) and hasattr(item, "model_json_schema")
    return is_model or (isinstance(item, Mapping) and bool(item))


def _check_depth(schema: Any) -> None:
    level = [schema]
    for _ in range(2 * limits.SCHEMA_DEPTH + 2):  # A level is a schema and its "properties".
        inner = [n.values() if isinstance(n, Mapping) else n for n in level if _nests(n)]
        level = list({id(item): item for items in inner for item in items}.values())
    if any(map(_nests, level)):
        raise AgentsError(f"output_schema nests over {limits.SCHEMA_DEPTH} levels. Flatten it.")


def _nests(node: Any) -> bool:
    return isinstance(node, Mapping | list)

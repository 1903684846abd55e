"""The three forms of ``output_schema``, and the validation of answers."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property
from types import GenericAlias
from typing import TYPE_CHECKING, Annotated, Any, Literal

from nbagents._core import limits
from nbagents._core.answer_text import decode, read_loosely
from nbagents._core.errors import AgentsError
from nbagents._core.faults import InvalidAnswer, MalformedAnswer
from nbagents._core.fields import (
    BY_NAME,
    QUOTE,
    described,
    fields_of,
    options,
    resolve,
    result_fields,
    subschemas,
)
from nbagents._core.mending import Mender, is_wrapped, miscased
from nbagents._core.values import Json, dumps, plain, source_of

if TYPE_CHECKING:
    from nbagents._core.rules import Rules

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


class Schema:
    """A checked ``output_schema``. ``json`` is its JSON Schema.

    ``result_json`` describes results where they differ from answers, as through a Pydantic alias.
    """

    def __init__(self, given: Any) -> None:
        self._model: Any = None
        self._strict = False
        self.rules: list[str] = []  # the source of ``validators``, which the release compared
        self._doubted = False
        _check_depth(given)
        if isinstance(given, type) and hasattr(given, "model_json_schema"):
            self._model = given
        elif hasattr(given, "__get_pydantic_core_schema__"):
            raise AgentsError('A Codebook is the type of a field: output_schema={"topic": book}.')
        elif not isinstance(given, Mapping) or not given:
            raise AgentsError(f"output_schema cannot be {given!r}. {_FORMS}")
        elif not is_json_schema(given):
            self._model, self._strict = _model_of(given), True
        self.json = self._from_model() if self._model else _checked(plain(given))
        _check_depth(self.json)
        if not all(
            form.get("type", "object") == "object" for form in options(self.json, self.json)
        ):
            raise AgentsError(f"output_schema must describe an object with fields. {_FORMS}")
        self._marked = self.json
        self.result_json: Json | None = None
        if self._model:
            from nbagents._core.pydantic_schemas import marked_schema, result_schema

            self._marked = marked_schema(self._model)
            self.result_json = result_schema(self._model, self.json)
        self.fields = result_fields(self.json, self.result_json)
        self._names = {field.name for field in fields_of(self.json)}
        self._closed = not any(  # No key but the fields has a meaning.
            form.get("additionalProperties") or form.get("patternProperties")
            for form in options(self.json, self.json)
        )
        self._by_name = any(node.get(BY_NAME) for node in subschemas(self._marked))
        self._written = self.result_json or self.json
        self._computes = any(node.get("readOnly") for node in subschemas(self.result_json))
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
            schema: Json = self._model.model_json_schema()
        except PydanticUserError as error:
            raise AgentsError(f"output_schema has no JSON form: {error.message}") from None
        for node in subschemas(schema):
            node.pop("title", None)  # Titles repeat the names, and every row would pay for them.
        self.rules = list(map(source_of, self.validators))
        return schema

    @property
    def validators(self) -> list[Any]:
        """The validators that the outermost model declares with a decorator."""
        if self._model is None:
            return []
        found = self._model.__pydantic_decorators__
        return [
            v.func for v in (*found.field_validators.values(), *found.model_validators.values())
        ]

    @cached_property
    def _code(self) -> Rules | None:
        if self._model is None:
            return None
        from nbagents._core.rules import Rules

        return Rules(self._model)

    @property
    def fixed_code(self) -> list[Any]:
        """The functions that cannot run on a stored result, and so belong to the identity."""
        return self._code.fixed if self._code else []

    def doubt_results(self) -> None:
        """Put stored results to the fixed code too, since some of it may be newer than they are."""
        self._doubted = any(function not in self.validators for function in self.fixed_code)

    @cached_property
    def _checks(self) -> bool:
        return bool(self._code and self._code.checks)

    @property
    def rechecks(self) -> bool:
        """Whether ``refreshed`` can return anything but what it is given."""
        return self._checks or self._doubted or self._rewrites

    def read(
        self, answer: str | Json, cells: Mapping[str, Any] | None, notes: list[str]
    ) -> tuple[Json, list[str]]:
        """Return the result of a model's answer and its quotations, or raise ``InvalidAnswer``.

        A near miss with one reading is mended, and ``notes`` gets a line on each change.
        """
        value = _read_text(answer, notes) if isinstance(answer, str) else answer
        try:
            if not (self._optional and self._has_strays(value)):
                return self._accepted(value, cells, mended=bool(notes))
            problem = None
        except InvalidAnswer as found:
            problem = found
        before, converts = len(notes), self._strict or self._model is None
        try:
            value = Mender(self._marked, notes, converts=converts).answer(value)
        except RecursionError:
            raise InvalidAnswer("the answer nests too deeply") from None
        if problem and len(notes) == before:
            raise problem
        return self._accepted(value, cells, mended=bool(notes))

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

    def _accepted(
        self, value: Any, cells: Mapping[str, Any] | None, *, mended: bool
    ) -> tuple[Json, list[str]]:
        if isinstance(value, dict) and self._names:
            echoed = None if "properties" in self._names else value.get("properties")
            if isinstance(echoed, dict) and self._names <= echoed.keys():
                raise InvalidAnswer("that is the schema; give an object that fits it")
            if (mended or (value and self._closed)) and self._names.isdisjoint(value):
                raise InvalidAnswer(f"the object has none of the fields {sorted(self._names)}")
        result = self.validate(value, cells)
        if not self._quoting:
            return result, []
        hidden = _quotations(value, self.json) if self._hides_quotes else []
        return result, _quotations(result, self._written) + hidden

    def validate(self, answer: Any, cells: Mapping[str, Any] | None = None) -> Json:
        """Return the result that a parsed answer stands for, or raise ``InvalidAnswer``.

        Pydantic validators get the row's ``cells`` as ``info.context``.
        """
        if not isinstance(answer, dict):
            raise InvalidAnswer("the answer must be a JSON object")
        if self._optional:
            self._drop_filler(answer)
        if self._has_sets:
            self._order_sets(answer)
        if self._model is None:
            if problems := [
                (e.absolute_path, e.message) for e in self._validator.iter_errors(answer)
            ]:
                raise _invalid(problems)
            return answer
        return self._through_model(answer, cells, by_name=self._by_name)

    def _through_model(
        self, answer: Json, cells: Mapping[str, Any] | None, *, by_name: bool
    ) -> Json:
        from pydantic import ValidationError

        try:
            parsed = self._model.model_validate_json(
                dumps(answer), strict=self._strict or None, context=cells, by_name=by_name or None
            )
        except ValidationError as error:
            raise _invalid([(e["loc"], e["msg"]) for e in error.errors()]) from None
        result: Json = json.loads(parsed.model_dump_json(by_alias=True))
        return result

    def check_entries(
        self, answer: Json, lists: Collection[tuple[str, ...]], cells: Mapping[str, Any] | None
    ) -> None:
        """Put the entries of some lists to a Pydantic model, though other fields are unknown."""
        if self._model is None or not lists:
            return
        from pydantic import ValidationError

        try:
            self._model.model_validate_json(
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

    def refreshed(self, stored: str, cells: Callable[[], Mapping[str, Any]]) -> str | None:
        """Return a stored result as the Pydantic model writes it now, or None to ask again.

        Checks, computed fields and output names are no part of a call's identity.
        """
        result = self._rewritten(stored, cells) if self._rewrites else stored
        if result is None or not (self._code and (self._checks or self._doubted)):
            return result
        allowed = self._code.allow(self._as_answer(result), cells(), every_rule=self._doubted)
        return result if allowed else None

    @property
    def _rewrites(self) -> bool:
        """A model class may once have written other names, or fields that it no longer computes."""
        return self._model is not None and (not self._strict or self.result_json is not None)

    def _as_answer(self, result: str) -> str:
        """Take out defaults and computed fields, which no validator has seen."""
        if not (self._optional or self._computes):
            return result
        answer = self._uncomputed(result)
        for value, forms in list(described(answer, [self.json], self.json)):
            for form in forms if isinstance(value, dict) else ():
                for name, node in form.get("properties", {}).items():
                    defaults = [node["default"]] if "default" in node else [[], {}, ""]
                    if name not in form.get("required", ()) and value.get(name, ...) in defaults:
                        del value[name]
        return dumps(answer)

    def _rewritten(self, stored: str, cells: Callable[[], Mapping[str, Any]]) -> str | None:
        old, names = json.loads(stored), {field.name for field in self.fields}
        whole = names <= old.keys()
        if whole and not self._computes:
            return stored
        try:
            given = self._uncomputed(stored)
            new = self._through_model(given, cells(), by_name=True)
        except Exception:  # The user's validators were written for answers, not for results.
            pass
        else:
            kept = set(map(dumps, self._uncomputed(dumps(new)).values()))
            if kept >= set(map(dumps, given.values())):  # No validator has changed a value again.
                return stored if new == old else dumps(new)
        required = set(self._written.get("required", ()))
        return stored if whole or required <= old.keys() <= names else None

    def _uncomputed(self, text: str) -> Json:
        result: Json = json.loads(text)
        for value, forms in list(described(result, [self._written], self._written)):
            for form in forms if isinstance(value, dict) else ():
                for name, node in form.get("properties", {}).items():
                    if node.get("readOnly"):
                        value.pop(name, None)
        return result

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
            key: value for key, value in vars(self).items() if key not in ("_validator", "_code")
        }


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


def _invalid(problems: list[tuple[Iterable[Any], str]]) -> InvalidAnswer:
    lines = [f"{'.'.join(map(str, path)) or 'answer'}: {text[:300]}" for path, text in problems[:5]]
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
        members[f"field_{position}"] = (_type_of(name, kind), pydantic.Field(alias=name))
    try:
        return pydantic.create_model("Answer", __config__={"extra": "forbid"}, **members)
    except (pydantic.PydanticUserError, TypeError) as error:
        problem = str(error).split(". ")[0]
        raise AgentsError(f"output_schema has a type with no JSON form: {problem}.") from None


def _type_of(name: str, kind: Any) -> Any:
    if isinstance(kind, Mapping) and kind and not is_json_schema(kind):
        return _model_of(kind)
    if not isinstance(kind, type) and hasattr(kind, "__get_pydantic_core_schema__"):  # a codebook
        return Annotated[Any, kind]
    if isinstance(kind, type) or type(kind).__module__ in ("typing", "types"):
        return kind
    if isinstance(kind, Collection) and not isinstance(kind, str | bytes | Mapping):
        choices = list(kind)
        if isinstance(kind, list) and len(choices) == 1 and _describes_records(choices[0]):
            return GenericAlias(list, _type_of(name, choices[0]))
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

"""What ``discover`` asks a model. Every answer has a bounded size, or a small model runs on."""

from __future__ import annotations

from nbagents._core.values import Json

NAME_CHARACTERS, _DESCRIPTION_CHARACTERS = 60, 200
CLASS_BYTES = 200  # what to expect of a class in an answer
NO_CLASS = "none of these"
_MOST_TOPICS = 4  # of one row

TOPIC = "Answer the question below with a general topic of one to four words.\n\n{task}"
TOPICS = (
    "Answer the question below with a list of each separate topic. A topic is general, and has one "
    "to four words.\n\n{task}"
)
CLASSES = (
    "Many texts were each given a topic, in answer to this question:\n{question}\n\n"
    "The topics, one a line, each with how often it came up:\n{topics}\n\n"
    "{wanted} Classes must not overlap, and none may be a catch-all. Give each a name of one to "
    "four words, and a description of at most 15 words that says which texts belong in it."
)
CODE = f'Answer the question below with a class. If no class fits, say "{NO_CLASS}".\n\n{{task}}'
CODES = "Answer the question below with every class that fits. If none fits, list none.\n\n{task}"

_NAME = {"type": "string", "minLength": 1, "maxLength": NAME_CHARACTERS}


def topic_schema(*, multiple: bool) -> Json:
    several = {"type": "array", "items": _NAME, "minItems": 1, "maxItems": _MOST_TOPICS}
    return _object(topic=several if multiple else _NAME)


def classes_schema(least: int, most: int) -> Json:
    one = _object(name=_NAME, description={"type": "string", "maxLength": _DESCRIPTION_CHARACTERS})
    return _object(classes={"type": "array", "items": one, "minItems": least, "maxItems": most})


def wanted(least: int, most: int, known: list[str]) -> str:
    if known:
        return (
            f"These classes exist already: {'; '.join(known)}. List at most {most} new classes, "
            "only for topics that those do not cover."
        )
    return f"Group the topics into {'exactly' if least == most else 'at most'} {most} classes."


def _object(**fields: Json) -> Json:
    shape = {"required": list(fields), "additionalProperties": False}
    return {"type": "object", "properties": fields, **shape}

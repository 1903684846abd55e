"""Events: the one record of a job. Live state, the store and transcripts all derive from them.

============  ====================================================================================
kind          data
============  ====================================================================================
*Of the job*
job           status, error
adopted       (none) the same call ran again, so the rows done so far count as reused
notice        text: something to tell the user, once
instructions  digest, text: stored once, and named by ``prompt`` events
*Of a row*    (each has ``attempts`` so far, and closes the row's agent if it names one)
completed     result (JSON text), reused, files (path: digest)
failed        error
requeued      reason
*Of an agent*
spawned       nickname, role, parent, model, effort; ``attempts`` if it starts a row
forked        source (a nickname), events (kind and data of the history that it starts with)
prompt        text, instructions (a digest; the text itself once read back from the store)
message       text
reasoning     text
tool_call     id, name, arguments (JSON text)
tool_result   id, name, output, failed
retry         error
repair        text: what went back to the model
reminder      text: the same, when the model had not answered at all
held          cost: reserved for a call in flight, under ``max_cost``
usage         input_tokens, output_tokens, cached_tokens, cost (None if unknown), held
approval      kind, title, detail
decision      approved, reason, answer, by
interaction   action (spawn, input, waiting, resume, close), targets (nicknames), text
handoff       source, target
thread        id: of the conversation in an external agent
error         text: a problem that did not end the turn
raw           payload: an external agent's event, as it came
resumed       (none)
closed        status (completed, failed or cancelled), error
============  ====================================================================================
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from nbagents._core.values import Json

NO_ROW = -1


class Event(NamedTuple):
    at: float  # seconds since the epoch
    kind: str
    row: int  # the row's position, or NO_ROW
    agent: str  # the agent's UUID, or ""
    data: Json


_SPOKEN = ("prompt", "message", "tool_call", "tool_result", "repair", "reminder")


def history(transcript: Iterable[Event]) -> list[Event]:
    """Return the events that the model saw or wrote, with those that a fork started with."""
    spoken: list[Event] = []
    for event in transcript:
        if event.kind == "forked":
            spoken += [event._replace(kind=kind, data=data) for kind, data in event.data["events"]]
        elif event.kind == "prompt":
            spoken.append(event._replace(data={"text": event.data["text"]}))
        # The repair of a report reaches the model as that call's result.
        elif event.kind in _SPOKEN and not (
            event.kind == "repair" and spoken and spoken[-1].kind == "tool_call"
        ):
            spoken.append(event)
    return spoken

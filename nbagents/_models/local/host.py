"""The program that holds ``mistralrs``. It runs by path, so that it need not import pandas.

It reads one JSON line of options for the load, then one for each question, and answers each.
"""

from __future__ import annotations

import json
import os
import queue
import sys
import threading
from pathlib import Path
from typing import Any

import mistralrs


def load(folder: str, sees: bool, quantization: str | None = None, to: str = "") -> Any:
    kind: Any = mistralrs.Which.MultimodalPlain if sees else mistralrs.Which.Plain
    if quantization:  # 16 bits save memory here, but are slow to answer with.
        copy = str(Path(to, "model.uqff"))
        which = kind(folder, dtype=mistralrs.ModelDType.BF16, write_uqff=copy)
    else:
        parts = sorted(map(str, Path(folder).glob("*.uqff")))
        which = kind(folder, dtype=mistralrs.ModelDType.F32, from_uqff=parts)
    return mistralrs.Runner(which, in_situ_quant=quantization, token_source="none")


def answer(runner: Any, question: dict[str, Any]) -> dict[str, Any]:
    request = mistralrs.ChatCompletionRequest(model="default", enable_thinking=False, **question)
    try:
        response = runner.send_chat_completion_request(request)
    except ValueError as error:
        return {"error": str(error)}
    choice, usage = response.choices[0], response.usage
    entries = (choice.logprobs and choice.logprobs.content) or ()
    return {
        "logprobs": list(map(token, entries)),
        "text": choice.message.content or "",
        "finish": choice.finish_reason,
        "input": usage.prompt_tokens,
        "output": usage.completion_tokens,
        "cached": getattr(usage.prompt_tokens_details, "cached_tokens", 0),
    }


def token(entry: Any) -> list[Any]:
    """Return a token's bytes, its logprob and its alternatives, which come only as text."""
    others = [[top.bytes or "", top.logprob] for top in entry.top_logprobs]
    rivals = [other for other in others if other[0] != entry.token]
    return [list(entry.bytes or entry.token.encode()), entry.logprob, rivals]


def send(message: dict[str, Any]) -> None:
    print(f"\x1e{json.dumps(message)}", flush=True)  # The mark sets it apart from the logs.


def listen(inbox: queue.SimpleQueue[Any]) -> None:
    for line in sys.stdin.buffer:
        inbox.put(json.loads(line))
    os._exit(0)  # The parent is gone, perhaps in the middle of a long answer.


def main() -> None:
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=listen, args=(inbox,), daemon=True).start()
    try:
        runner = load(**inbox.get())
    except ValueError as error:
        send({"error": str(error)})
        os._exit(1)  # A normal exit would wait for the listener's hold on standard input.
    result: dict[str, Any] = {}
    while True:
        send({**result, "context": runner.max_sequence_length()})
        result = answer(runner, inbox.get())


if __name__ == "__main__":
    main()

"""Reading and answering requests for several rows, as a model would."""

import json
import math
import re

from aiohttp import web

from support import standin

_ROW = re.compile(r"^([a-z]{4}) (\{.*\})$", re.MULTILINE)
_TASK = re.compile(r"\nTask:\n(.*)\n\nRows:\n", re.DOTALL)


def rows_in(prompt):
    """Return each row's prompt by its id. A request for one row has the id None."""
    if not (task := _TASK.search(prompt)):
        return {None: prompt}
    rows = _ROW.findall(prompt, task.end())
    return {name: task[1].format(**json.loads(values)) for name, values in rows}


def reply(answers):
    """Return the reply that has these answers, by id."""
    if None in answers:
        return answers[None]
    return {"rows": [{"id": name, "answer": answer} for name, answer in answers.items()]}


def answering(answer):
    """Return a server's script that gives each row ``answer(prompt)``."""
    return lambda seen: reply({name: answer(text) for name, text in rows_in(seen.prompt).items()})


def sizes(server):
    return [len(rows_in(prompt)) for prompt in server.prompts]


def with_logprobs(model, field, choices, rival, output_tokens=100, answers=None):
    """Return the response in which each id has its (choice, certainty), and ``rival`` the rest.

    ``answers`` has each id's whole answer, if that is more than its choice.
    """
    answers = answers or {name: {field: choice} for name, (choice, _) in choices.items()}
    text = json.dumps(reply(answers))
    between = re.split(rf'(?<="{field}": ")\w+"', text)
    odds = [{between[0]: 1}]
    for (choice, certainty), after in zip(choices.values(), between[1:], strict=True):
        odds += [{f'{choice}"': certainty, f'{rival}"': 1 - certainty}, {after: 1}]
    tops = [[{"token": t, "logprob": math.log(p)} for t, p in each.items()] for each in odds]
    body = standin.chat_reply(1, model, None, text, 1)
    body["choices"][0]["logprobs"] = {"content": [{**t[0], "top_logprobs": t} for t in tops]}
    body["usage"] |= {"completion_tokens": output_tokens, "total_tokens": output_tokens + 1}
    return web.json_response(body)

"""The calls in ``tests/stores/format-2-links.zip``, whose corrections are numbers of candidates.

In an empty folder, with 5d9628e on the path: python released_links.py ARCHIVE.zip
"""

import re
import shutil
import sys

import pandas as pd

from nbagents.testing import ScriptedModel

RIGHT = pd.DataFrame({"name": ["oak lamp 100", "tin lamp 101", "silk lamp 102"]})


def by_number(turn):
    number = re.search(r"Record:\n.*(\d{3})", turn.prompt)[1]
    picks = re.findall(rf"^(\d+)\. .*{number}$", turn.prompt, re.M)
    return {"pick": picks if "numbers" in turn.prompt else [*picks, "none"][0]}


def matched(right, question="Is it the same?"):
    left = pd.DataFrame({"name": RIGHT.name.str.upper()})
    return left.agents.match(right, question, model=ScriptedModel(by_number))


def deduped():
    people = pd.DataFrame({"name": ["Ann 100", "Ann Lee 100", "Bo 200"]})
    return people.agents.dedupe("Is it the same?", model=ScriptedModel(by_number))


if __name__ == "__main__":
    job = matched(RIGHT).agents.job
    silk = re.search(r"(\d)\. silk", job.to_frame().match_candidates[1])[1]
    job.correct("OAK LAMP 100", pick="none")
    job.correct("TIN LAMP 101", pick=silk)
    deduped().agents.job.correct("Ann 100", pick=[])
    shutil.make_archive(sys.argv[1].removesuffix(".zip"), "zip", base_dir=".nbagents")

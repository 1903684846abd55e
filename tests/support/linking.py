"""Tables to match, and a model for which two texts are the same if they have the same number."""

import random
import re

import pandas as pd

from support.server import Say

SAME = "Is it the same?"


def code(text):
    return re.findall(r"\d{3,}", text)[:1]


def by_code(seen):
    record = re.search("Record:\n(.*)", seen.prompt)[1]
    if "refuse" in record:
        return Say("", finish="content_filter")
    offered = re.findall(r"^(\d+)\. (.*)$", seen.prompt, re.M)
    picks = [number for number, text in offered if code(text) == code(record)]
    return {"pick": picks if "numbers" in seen.prompt else [*picks, "none"][0]}


def tables(size=40):
    chance = random.Random(0)
    words = ["".join(chance.choices("abcdefghijklmnop", k=7)) for _ in range(size)]
    names = [f"{word} lamp {100 + n}" for n, word in enumerate(words)]
    right = pd.DataFrame({"name": names, "sku": [2**60 + n for n in range(size)]})
    left = pd.DataFrame({"name": [name.upper().replace(" ", "-") for name in names]})
    return left.set_axis(range(size, 0, -1)), right.set_axis([f"r{n}" for n in range(size)])

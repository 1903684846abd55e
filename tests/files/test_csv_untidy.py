import csv
import io
import random
import warnings
from pathlib import Path

import openpyxl
import pytest

import nbagents
from nbagents._files.read import read
from nbagents.testing import ScriptedModel

QUALTRICS = (
    'ResponseId,Q1\nResponse ID,Why?\n"{""ImportId"":""_recordId""}","{""ImportId"":""QID1""}"\n'
    "R_1,Late\nR_2,Loud\n"
)
MONKEY = "Respondent ID,Why?,\n,Open-Ended Response,Other\n101,Late,\n102,Loud,bus\n"
BANK = "03/02/2026,BAKERY,4.20\n04/02/2026,BUS,30.00\n05/02/2026,BOOKS,12.00\n"
NOTES = "Statement,,\n,,\nAccount,Main,\ndate,text,amount\n" + BANK


def save(rows, kind):
    if kind == "xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save("in.csv")
    else:
        with open("in.csv", "w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter=kind).writerows(rows)


@pytest.fixture(params=[",", "xlsx"])
def saved(request):
    return lambda text: save(csv.reader(io.StringIO(text)), request.param)


def run(instruction, **options):
    """Return the input's columns of a job's result, and its warnings as one text."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", nbagents.AgentsWarning)
        job = nbagents.spawn_agents_on_csv(
            "in.csv", instruction, role="default", model=ScriptedModel({"r": 1}), **options
        )
    told = " ".join(str(w.message) for w in caught if w.category is nbagents.AgentsWarning)
    return job.to_frame().iloc[:, :-4].to_dict("list"), told


def test_an_assumed_encoding_is_shown_in_the_warning_and_in_errors():
    Path("in.csv").write_bytes("id;zboží\n1;Příliš pozdě\n".encode("cp1250"))
    shown = r"windows-1252\. Line 2 then reads '1;Pøíliš pozdì'.*encoding="
    with pytest.warns(nbagents.AgentsWarning, match=shown):
        nbagents.spawn_agents_on_csv("in.csv", "{id}", role="default", model=ScriptedModel("ok"))
    for instruction, options in ("{věc}", {}), ("{id}", {"id_column": "věc"}):
        with pytest.raises(nbagents.AgentsError, match=f"names no column.*{shown}"):
            run(instruction, **options)
    assert run("{id}", encoding="cp1250") == ({"id": ["1"], "zboží": ["Příliš pozdě"]}, "")


def test_a_stray_byte_is_reported_and_can_be_found():
    Path("in.csv").write_bytes("text\nCafé\n".encode() + b"it\x92s\n")
    assert "CafÃ©" in run("{text}")[1]
    with pytest.raises(nbagents.AgentsError, match="line 3 has the byte 0x92"):
        run("{text}", encoding="utf-8")


def test_a_survey_has_only_its_respondents(saved):
    saved(QUALTRICS)
    assert run("{Q1}") == ({"ResponseId": ["R_1", "R_2"], "Q1": ["Late", "Loud"]}, "")
    saved(MONKEY)
    cells, told = run("{Why?}")
    assert cells["Why?"] == ["Late", "Loud"]
    assert "header=[0, 1]" in told
    cells, told = run("{Why?}", header=[0, 1])
    assert (cells["Other"], told) == (["", "bus"], "")


def test_a_stated_header_is_followed(saved):
    saved(BANK)
    assert "header=None" in run("Sort")[1]
    assert run("{column_2}", header=None)[0]["column_2"] == ["BAKERY", "BUS", "BOOKS"]
    expected = run("{text}", header=["date", "text", "amount"])
    assert (expected[0]["text"], expected[1]) == (["BAKERY", "BUS", "BOOKS"], "")
    saved(NOTES)
    assert run("Sort", header=3) == expected
    for header, cause in (1, "nothing in row 1"), (99, "row 99"), (True, "not understood"):
        with pytest.raises(nbagents.AgentsError, match=cause):
            run("Sort", header=header)


def test_a_repeated_name_is_refused_only_where_it_is_used(saved):
    saved("text,Other,Other,Other.1\na,b,c,d\n")
    assert run("{text}") == (
        {"text": ["a"], "Other": ["b"], "Other.2": ["c"], "Other.1": ["d"]},
        "",
    )
    with pytest.raises(nbagents.AgentsError, match="2 columns named 'Other'"):
        run("{other}")


def test_a_total_that_fills_the_instruction_is_reported(saved):
    saved("text,amount\nbus,1\ntea,2\nTotal,3\n")
    assert "The last row, 'Total'" in run("{text}")[1]


def test_blanks_after_a_closing_quote_are_left_out():
    Path("in.csv").write_bytes(b'"id"\t,"text"\t\n"1"\t,"a ""b""\t,c" \n')
    assert run("Sort") == ({"id": ["1"], "text": ['a "b"\t,c']}, "")


@pytest.mark.parametrize(
    "text",
    [
        "country,2019,2020\nPeru,1.5,1.7\nChad,2.5,2.1\n",
        "text,score\nlate,NA\nloud,3\nfine,4\n",
        "What could we do better?\nOpen earlier, please\nMore seats, more light\nAll is well\n",
        "0,1\n5,a\n6,b\n",
    ],
)
def test_a_clean_file_stays_quiet(text):
    Path("in.csv").write_text(text)
    assert read(Path("in.csv"))[1] == []


@pytest.mark.parametrize("seed", range(4))
def test_any_untidy_table_is_read_right_or_reported(seed):
    pick = random.Random(seed)
    makers = {
        "id": lambda: str(pick.randrange(1, 999)),
        "day": lambda: f"{pick.randrange(1, 28):02}/03/2026",
        "amount": lambda: f"{pick.uniform(-90, 90):.2f}",
    }
    notes = [["Report"], ["Account", "Main"], ["Made on", "01/04/2026"], ["Draft, not final"], []]
    for _ in range(60):
        names = [*pick.sample(list(makers), pick.randint(1, 3)), "text"]
        pick.shuffle(names)
        texts = ["Late, again", 'A 27" screen', "Café", "two\nlines", "ok; fine"]
        rows = [
            [makers[name]() if name in makers else pick.choice(texts) for name in names]
            for _ in range(pick.randint(3, 8))
        ]
        above = pick.choices(notes, k=pick.choice([0, 0, 1, 3, 40]))
        head = pick.choice([[], [names], [names], [names, [f"The {name}" for name in names]]])
        kind = pick.choice([",", ";", "\t", ",", "xlsx"])
        save([*above, *head, *rows], kind)
        case = (kind, above, head, rows)
        try:
            frame, told = read(Path("in.csv"), pick.choice([None, lambda row: "text" in row]))
        except nbagents.AgentsError as error:
            told = [str(error)]
        else:
            assert told or frame.to_numpy().tolist() == rows, case
        assert all("header=" in notice for notice in told), case
        assert not told or above or head != [names], case
        if head:
            first = len(above) if kind == "xlsx" else sum(map(bool, above))
            frame, told = read(Path("in.csv"), header=range(first, first + len(head)))
            assert (list(frame), frame.to_numpy().tolist(), told) == (names, rows, []), case

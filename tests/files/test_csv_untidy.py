import csv
import io
import random
from pathlib import Path

import openpyxl
import pytest

import nbagents
from nbagents._jobs import from_file
from nbagents._jobs.call import Call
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
    """Return the input's columns of a job's result."""
    job = nbagents.spawn_agents_on_csv(
        "in.csv", instruction, role="default", model=ScriptedModel({"r": 1}), **options
    )
    return job.to_frame().iloc[:, :-4].to_dict("list")


def read(instruction, **options):
    """As ``run``, without the time that a job takes."""
    return from_file.load("in.csv", Call(instruction), **options)[0]


def test_a_survey_has_only_its_respondents(saved):
    saved(QUALTRICS)
    assert run("{Q1}") == {"ResponseId": ["R_1", "R_2"], "Q1": ["Late", "Loud"]}
    saved(MONKEY)
    assert run("{Why?}")["Why?"] == ["Late", "Loud"]
    assert run("{Why?}", header=[0, 1])["Other"] == ["", "bus"]


@pytest.mark.parametrize(
    "text",
    [
        "1,The kettle broke,2026-01-02\n2,Nice toaster,2026-01-03\n3,Late parcel,2026-01-04\n",
        "1,broke,pending\n2,nice,4\n3,late,5\n",
        "1,The only row\n",
        "1,2,3\n4,5,6\n",
        "The kettle broke\nNice toaster\nLate parcel\n",
        "No comment\nOpen earlier\nMore seats\n",
        "Ann,The kettle broke\nBob,Nice toaster\n",
        "kettle,bad\ntoaster,good\nlamp,bad\n",
        "T-1,late\nT-2,loud\n",
        "Ann,,late\nBo,4,good\nCy,5,bad\n",
        "Ann,N/A,late\nBo,4,good\nCy,5,bad\n",
        "Ann,late,\nBo,good,4\nCy,bad,\n",
        ",Ann,late\nOslo,Bo,good\nOslo,Cy,bad\n",
        "ann@example.com\nbob@example.com\n",
        "水壶坏了。\n很好。\n",
    ],
)
def test_a_first_line_that_looks_like_data_is_never_lost(saved, text):
    saved(text)
    with pytest.raises(nbagents.AgentsError, match=r"line 1: .* like a row of data.*header=None"):
        run("Label it")
    assert len(read("Label it", header=None)) == text.count("\n")
    assert len(read("Label it", header=0)) == text.count("\n") - 1


@pytest.mark.parametrize(
    ("text", "instruction", "header", "first"),
    [
        ("Tickets\n\nreason\nlate\nloud\n", "Sort", None, None),
        ("who,\nAnn,late\nBob,loud\n", "Sort", 0, "Ann"),
        ("field,kind\nnote,text\nage,number\n", "{text}", 1, "age"),
        ("Account,Main\nitem,price\nbus,1\ntea,2\n", "Sort", 1, "bus"),
        ("text,weight\n,kg\nbus,1\ntea,2\n", "Sort", [0, 1], "bus"),
        ("text,weight\nlabel,(kg)\nbus,1\ntea,2\n", "{text}", [0, 1], "bus"),
    ],
)
def test_a_header_in_doubt_is_refused_with_what_settles_it(saved, text, instruction, header, first):
    saved(text)
    with pytest.raises(nbagents.AgentsError, match="header=") as refusal:
        run(instruction)
    if first:
        assert f"header={header}".replace(" ", "") in str(refusal.value)
        assert read(instruction, header=header).iloc[0, 0] == first


def test_a_stated_header_is_followed(saved):
    saved(BANK)
    with pytest.raises(nbagents.AgentsError, match=r"names no column.*header=\["):
        run("{text}")
    assert run("{column_2}", header=None)["column_2"] == ["BAKERY", "BUS", "BOOKS"]
    expected = run("{text}", header=["date", "text", "amount"])
    assert expected["text"] == ["BAKERY", "BUS", "BOOKS"]
    saved(NOTES)
    assert run("Sort", header=3) == expected
    for header, cause in (1, "nothing in row 1"), (99, "row 99"), (True, "not understood"):
        with pytest.raises(nbagents.AgentsError, match=cause):
            run("Sort", header=header)


def test_a_repeated_name_is_refused_only_where_it_is_used(saved):
    saved("text,Other,Other,Other.1\na,b,c,d\n")
    assert run("{text}") == {"text": ["a"], "Other": ["b"], "Other.2": ["c"], "Other.1": ["d"]}
    with pytest.raises(nbagents.AgentsError, match="2 columns named 'Other'"):
        run("{other}")


@pytest.mark.parametrize(
    "figures", [("1", "2", "3"), ("$1,000.50", "$2.25", "$1,002.75"), ("1.000,5", "-2", "998,5")]
)
@pytest.mark.parametrize("kind", [";", "xlsx"])
def test_a_total_that_adds_up_is_left_out(capsys, figures, kind):
    save([["text", "amount"], *zip(["bus", "tea", "Total"], figures, strict=True)], kind)
    assert run("{text}")["text"] == ["bus", "tea"]
    assert "total of the others" in capsys.readouterr().err
    assert run("{text}", on_missing="ask")["text"] == ["bus", "tea", "Total"]


def test_a_row_that_is_only_called_total_runs(saved):
    saved("text,staff\nShell,90\nBP,80\nTotal,100\n")
    with pytest.warns(nbagents.AgentsWarning, match="not the sum of the others"):
        assert run("{text}")["text"] == ["Shell", "BP", "Total"]


def test_blanks_after_a_closing_quote_are_left_out():
    Path("in.csv").write_bytes(b'"id"\t,"text"\t\n"1"\t,"a ""b""\t,c" \n')
    assert run("Sort") == {"id": ["1"], "text": ['a "b"\t,c']}


@pytest.mark.parametrize(
    "text",
    [
        "country,2019,2020\nPeru,1.5,1.7\nChad,2.5,2.1\n",
        "text,score\nlate,NA\nloud,3\nfine,4\n",
        "What could we do better?\nOpen earlier, please\nMore seats, more light\nAll is well\n",
        "0,1\n5,a\n6,b\n",
        ",fruit\n0,apple\n0,pear\n",
        ",,fruit\na,x,apple\na,y,pear\n",
        "text,,fruit\nlate,4,apple\nloud,5,pear\n",
        "text,price\nlamp,free\ndesk,5\nchair,6\n",
        "name,Reason for return\nAnn,Came too late\nBob,Too loud\n",
        "Customer feedback\nNice toaster\nLate parcel\n",
        "fruit\napple\npear\n5\n6\n",
    ],
)
def test_a_clean_file_is_read_whole(text):
    Path("in.csv").write_text(text)
    assert len(read("Sort")) == text.count("\n") - 1


@pytest.mark.parametrize("seed", range(4))
def test_any_untidy_table_is_read_right_or_refused(seed):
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
            outcome = read(pick.choice(["Sort", "{text}"])).to_numpy().tolist()
        except nbagents.AgentsError as error:
            outcome = str(error)
        assert outcome == rows or ("header=" in outcome and (above or head != [names])), case
        if head:
            first = len(above) if kind == "xlsx" else sum(map(bool, above))
            frame = read("Sort", header=range(first, first + len(head)))
            assert (list(frame), frame.to_numpy().tolist()) == (names, rows), case


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,late,x\n2,good,y\n", "line 1: the row has 3 cells"),
        ("1,late,x\n2,good;cheap,y\n", "line 1: the row has 3 cells"),
        ("1 late\n2 good\n", "no line of in.csv has a separator"),
    ],
)
def test_names_that_do_not_fit_the_rows_are_refused(text, cause):
    Path("in.csv").write_text(text)
    with pytest.raises(nbagents.AgentsError, match=cause):
        run("{text}", header=["id", "text"])


@pytest.mark.parametrize("separator", ";\t|")
def test_commas_in_names_and_numbers_are_not_taken_for_the_separator(separator):
    save([["Price, EUR", "Weight, kg"], ["1,50", "2,3"], ["1,20", "3,4"]], separator)
    assert run("Sort") == {"Price, EUR": ["1,50", "1,20"], "Weight, kg": ["2,3", "3,4"]}


@pytest.mark.parametrize(
    ("text", "header"), [("1,50;2,3\n1,20;3,4\n", None), ("a,b;c,d\n1,50;2,3\n1,20;3,4\n", "infer")]
)
def test_two_separators_that_fit_equally_well_are_refused_until_one_is_stated(text, header):
    Path("in.csv").write_text(text)
    with pytest.raises(nbagents.AgentsError, match=r"by ';' or by ','.*sep=;"):
        run("Sort", header=header)
    Path("in.csv").write_text("sep=;\n" + text)
    assert [*run("Sort", header=header).values()] == [["1,50", "1,20"], ["2,3", "3,4"]]


def test_a_name_too_many_is_an_empty_column():
    Path("in.csv").write_text("1,late\n2,good\n")
    assert read("{text}", header=["id", "text", "more"]).text.tolist() == ["late", "good"]

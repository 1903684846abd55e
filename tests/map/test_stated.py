"""Whether a quote states a value: the check behind `Sourced`."""

import random
from datetime import date, timedelta

from nbagents._core.stated import unstated

# A quote, values that it states, and values that it does not. «» mark a quote within its source.
CASES = [
    (
        "employs 17 people",
        [17, 17.0, "17", "17 staff", "Oslo", True, None],
        [9999, 1, 7, -17, "18"],
    ),
    ("170, 1.17, 2017 or 17.5", [170, 1.17, 2017, 17.5], [17, 175, 5, "175", "17 staff"]),
    ("1,200", [1200, 1.2, "1200", "1200.00", "1.2k", "1 200 staff"], [1, 200, 12, "200 staff"]),
    ("1.200", [1200, 1.2], [200]),
    ("1200", [1200], ["1.200", 1.2]),
    ("1 200 or 2\u202f300 or 3\u00a0400,5", [1200, 2300, 3400.5], [1, 200, 300, 3400]),
    ("1 200 000", [1200000, "1200000"], ["200000", 1200]),
    ("in 2012 200 people", [2012, 200], [2012200, 12200]),
    ("Q1 200\n300", [200, 300], [1200, 200300]),
    ("CHF 1'200.50 or 2’300", [1200.5, "1200.50", 2300], [1200, "120050"]),
    ("1,20,000", [120000], [20, 1.2]),
    ("1.234.567,89 and 7,654,321.5", [1234567.89, 7654321.5], [1234567, 654]),
    ("Staff:1 200, USD2 300", [1200, 2300], [200, 300]),
    ("11⁄2 days or 1⁄4", [1.5, 0.25], [11, 2, 1]),
    ("0,200", [0.2], [200]),
    ("123.45", ["123.450"], ["12345", "no. 12345"]),
    ("12345", ["123 45"], ["123.45", "$123.45"]),
    ("1.2k", [1200, 1.2], [1234, 12]),
    ("1.2m", [1200000, 1.2], [1200]),
    ("5km and 6 months", [5, 6], [5000, 6000000]),
    ("1,2 Mio. Euro", [1200000, "1.2 million"], [12]),
    ("$3.5bn", [3.5e9, 3500000000, 3.5, "3.5 billion"], [3.5e6, "3.5 million", "3.5m"]),
    ("3.5 metres", ["3.5m"], ["3.5 million"]),
    ("2 million", [2000000, 2], [1000000, 2000001]),
    ("3.5 crore", [35000000], [3500000]),
    ("2 crore 50 lakh", [25000000], [20000000]),
    ("员工1.2万人", [12000], [1200]),
    ("1億2000万円, 3万5000人", [120000000, 35000], [2000, 5000, 30000]),
    ("１，２００人", [1200], [200]),
    ("١٧ و ٣٫٥", [17, 3.5], [35]),
    ("120 m² and 1,300¹", [120, 1300], [2, 120e6, 13001]),
    ("Seventeen", [17, "17"], [7, 70]),
    ("two hundred and five", [205], [2, 200, 5, 100]),
    ("twenty-one thousand three hundred", [21300], [21, 21000, 300]),
    ("between one hundred and two hundred", [100, 200], [102, 300]),
    ("five and six, someone", [5, 6], [11, 1]),
    ("a dozen, two dozen", [12, 24], [1, 2]),
    ("half a million or two and a half billion", [500000, 2.5e9, 2.5], [1000000, 2]),
    ("several hundred", [], [100]),
    ("one" + " trillion" * 40, [], [1.5]),
    ("-4, −5, -$6, minus 7, minus eight", [-4, -5, -6, -7, -8, "-4"], [4, 5, 6, 7, 8, "4"]),
    ("(1,200) and ($3.5m)", [-1200, 1200, -3.5e6], [-200]),
    ("12% or 7.1 percent or five per cent", [12, 0.12, 0.071, 7.1 / 100, 0.05, "12%"], [1.2]),
    ("51-200", [51, 200, "51–200", "51 to 200"], [-200, 100, "51-500"]),
    ("5%-10%, $20-$30, 40€-50€, 60k-70k", [0.05, 0.1, 30, 50, 70000], [-10, -30, -50, -70000]),
    ("3–5 million", [3e6, 5e6, 3], [4e6]),
    ("from 2012 to 5 million", [2012], [2012e6]),
    (".5 or No.7 or 1e-05", [0.5, 7, 0.00001], [5, 0.7]),
    ("Acme,17,2012", [17, 2012], [172012]),
    ("am 03.04.2021", [2021], [3.04]),
    ("9007199254740993", [9007199254740993], [9007199254740992, float("nan"), float("inf")]),
    ("1,«200 people»", [], [200, 1200, "200"]),
    ("«12».5 million", [], [12, 12.5]),
    ("in 20«12»", [], [12, 2012]),
    ("was -«4 degrees»", [], [4]),
    ("«$3.5» million", [3.5], [3500000]),
    ("twenty-«one people»", [], [1]),
    ("in 2012. «17 people». 5 of", [17], [2012, 5]),
    ("1«3 March 2021»", [], ["2021-03-03", "2021-03-13"]),
    ("Call +1 (415) 555-0123", ["4155550123", "+14155550123", "415.555.0123"], ["415-555-0124"]),
    ("4155550123", ["(415) 555-0123"], ["555-0123"]),
    ("+49 (0)30 123456", ["+4930123456", "030 123456"], ["+4930123457"]),
    ("114 55 Stockholm, SW1A 1AA", ["11455", "SW1A1AA"], ["11456", "SW2A 1AA"]),
    ("version 1.2.3", ["v1.2.3"], ["1.2.4", 1.2]),
    ("4 March 2021", ["2021-03-04", "2021-03-04T00:00:00Z", "04/03/2021"], ["2021-04-03"]),
    ("March 3rd, 2021", ["2021-03-03", "2021-03", 2021], ["2021-03-03T10:00:00", "2020-03-03"]),
    ("03/04/21", ["2021-03-04", "2021-04-03"], ["2021-03-03", "2003-04-21"]),
    ("2021-03-04", ["2021-03-04"], ["2021-04-03"]),
    ("3. März 2021, 1er août 2020", ["2021-03-03", "2020-08-01"], ["2021-08-01"]),
    ("3 de marzo de 2021", ["2021-03-03"], ["2021-05-03"]),
    ("2021年3月3日", ["2021-03-03"], ["2021-03-01"]),
    ("in March 2021", ["2021-03"], ["2021-03-01", "2021-03-20", "2021-04", "1 March 2021"]),
    ("in 2021", [], ["2021-01-01"]),
    ("on 3 March 14:00", [], ["2014-03-03"]),
    ("3-5 March 2021", ["2021-03-03", "2021-03-05"], ["2021-03-04"]),
    ("Dec. 30 - Jan. 2, 2021", ["2020-12-30", "2021-01-02"], ["2021-12-30"]),
    ("3 March 2021 at 2:30 p.m.", ["2021-03-03T14:30:00", "14:30:00"], ["2021-03-03T02:30:00"]),
    ("3.3.2021, 14 Uhr", ["2021-03-03T14:00:00+01:00"], ["2021-03-03T14:30:00"]),
    ("3 Mar 2021 9:00-17:00", ["2021-03-03T09:00:00Z", "2021-03-03 17:00"], ["2021-03-03 12:00"]),
    ("2021-03-03T14:30:05-02:00", ["2021-03-03T14:30:05-02:00"], ["2021-03-03T14:30:05Z"]),
    ("part 1234-56-78", ["1234-56-78"], ["1234-56-79"]),
    ("9" * 5000 + " " + "1," * 2000, [], [17, 0.5, "17 staff", "9" * 4999]),
]


def states(text, value):
    quote = text.partition("«")[2].partition("»")[0] or text
    return unstated(value, quote, text.replace("«", "").replace("»", "")) is None


def test_a_quote_states_each_real_reading_and_no_other():
    wrong = [
        (text[:60], value, expected)
        for text, stated, others in CASES
        for values, expected in ((stated, True), (others, False))
        for value in values
        if states(text, value) != expected
    ]
    assert wrong == []


def test_the_model_is_told_which_part_is_not_stated():
    assert unstated(9999, "17 people") == "9999 is not a number that the quote states"
    assert unstated("17 of 9,999", "17 people") == "9,999 is not a number that the quote states"
    assert unstated("2021-03-01", "March 2021").startswith("2021-03-01 is not a date")
    assert unstated("2021-03-01T10:00:00", "1 March 2021").startswith("10:00:00 is not a time")


ONES = (
    "one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|thirteen|fourteen|fifteen"
    "|sixteen|seventeen|eighteen|nineteen"
)
TENS = "twenty|thirty|forty|fifty|sixty|seventy|eighty|ninety"
STYLES = (
    "{d} %B %Y|%B {d}, %Y|%b. {d}th %Y|%A, the {d}th of %B, %Y|%d-%b-%y|%d%b%Y|%Y-%m-%d|%Y/%m/%d"
    "|%d/%m/%Y|{m}/{d}/%y|%d.%m.%Y|{d}. {m}. %Y|%Y%m%d|{y}年{m}月{d}日|{y}년 {m}월 {d}일"
)


def in_words(number):
    ones = ONES.split("|")
    tens = TENS.split("|")
    for size, name in ((10**6, "million "), (1000, "thousand "), (100, "hundred and ")):
        if number >= size:
            high, low = divmod(number, size)
            return f"{in_words(high)} {name + in_words(low) if low else name.split()[0]}"
    if number < 20:
        return ones[number - 1]
    return tens[number // 10 - 2] + (f"-{ones[number % 10 - 1]}" if number % 10 else "")


SENTENCES = ["{}", "We had {} in all.", "Total: {}.", "about {}, they say", "| x | {} |", "“{}”"]


def test_random_numbers_are_stated_in_every_style_and_their_neighbours_are_not():
    rng = random.Random(26)
    for _ in range(150):
        number = rng.randrange(11, 10 ** rng.randint(2, 9))
        spellings = [f"{number:,}".replace(",", mark) for mark in ["", *",. '\u2009\u00a0"]]
        spellings += [
            in_words(number),
            f"${number:,}.00",
            f"{number / 1000:.3f}k",
            f"{number / 10**4:.4f}万",
            f"{number / 10**6:.6f} Mio.".replace(".", ",", 1),
            str(number).translate(str.maketrans("0123456789", "٠١٢٣٤٥٦٧٨٩")),
        ]
        for spelling in spellings:
            text = rng.choice(SENTENCES).format(spelling)
            assert states(text, rng.choice([number, float(number), str(number)])), text
            other = rng.choice([number + 1, number - 1, number * 10, -number, int(f"1{number}")])
            assert not states(text, rng.choice([other, str(other), f"{other} staff"])), (
                text,
                other,
            )


def test_random_dates_are_stated_in_every_style_and_their_neighbours_are_not():
    rng = random.Random(26)
    styles = STYLES.split("|")
    for _ in range(100):
        day = date(1950, 1, 1) + timedelta(rng.randrange(30000))
        for style in styles:
            spelling = style.format(y=day.year, m=day.month, d=day.day)
            text = rng.choice(SENTENCES).format(
                day.strftime(spelling) if "%" in style else spelling
            )
            assert states(text, day.isoformat()), text
            other = day + timedelta(rng.choice([-365, -31, -1, 1, 10, 366]))
            assert not states(text, other.isoformat()), (text, other)

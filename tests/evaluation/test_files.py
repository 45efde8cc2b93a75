import enum
import json
from dataclasses import dataclass, field
from datetime import date, datetime, time
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field, computed_field

from tuichat import Call, ConstraintError, choice, tool
from tuichat.evaluation.cases import CaseError, read_cases
from tuichat.evaluation.cells import Ambiguous
from tuichat.evaluation.turns import CaseTurn
from tuichat.evaluation.values import same, text_of
from tuichat.language.shapes import as_shape


class Colour(enum.Enum):
    RED = 1
    BLUE = "b"


@dataclass
class Order:
    drink: str
    cups: int = 1
    note: str | None = None
    extras: list[str] = field(default_factory=list)


class Bill(BaseModel):
    total: Decimal
    paid: bool


class Line(BaseModel):
    unit_price: int = Field(alias="unitPrice")
    count: int

    @computed_field
    @property
    def total(self) -> int:
        return self.unit_price * self.count


@tool
def mail(to: str, copies: int = 1) -> None: ...


CALL = Call("mail", {"to": "Ann"}, mail)


@pytest.mark.parametrize(
    ("value", "right", "wrong"),
    [
        (
            1250,
            [1250, 1250.0, "1,250", " 1 250 ", "$1,250.00", "1.25e3"],
            ["125", "1250 or so", True, None],
        ),
        (-12.5, ["-12.5", "−12,5", "(12.50)", "12.5-", "-€12.50"], ["12.5", "-125"]),
        (1, ["1"], [True, "yes"]),
        (Decimal("19.90"), [19.9, "19.9", "１９．９"], [19.91, ""]),
        (True, [True, "Yes", "TRUE", "1", 1, 1.0, "1.0"], [0, 2, "no", "maybe"]),
        (False, [False, "No", 0, 0.0, "0.0"], [None, "", 1, 0.5]),
        (None, [None, "N/A", "null"], [0, False, "no"]),
        (Colour.RED, ["RED", "red", 1, "1"], ["BLUE", "b", 2]),
        (" café\n", ["café", "cafe\u0301"], ["Café", None]),
        ("1001", [1001, "1001"], [1002, "01001"]),
        (
            date(2025, 3, 14),
            ["2025-03-14", "14/03/2025", "3/14/2025", "14 March 2025", "45730"],
            ["2025-03-15"],
        ),
        (time(18, 0), ["18:00", "18:00:00", "6:00 PM"], ["6:00"]),
        (datetime(2025, 3, 14, 9, 30), ["2025-03-14 09:30", "3/14/2025 9:30"], ["2025-03-14"]),
        (["tea", "milk"], [["tea", "milk"], '["tea", "milk"]', "tea, milk"], [["milk", "tea"], ["tea"]]),
        (["rice", "leeks"], ["['rice', 'leeks']", "('rice', 'leeks')"], ["['rice']", "['rice', 'leek']"]),
        (Order("tea", 2), ["{'drink': 'tea', 'cups': 2, 'note': None}"], ["{'drink': 'tea'}", "{[]: 1}"]),
        (
            Line(unitPrice=3, count=2),
            [{"unitPrice": 3, "count": 2}, {"count": 2, "unit_price": 3, "total": "6"}],
            [{"unit_price": 3, "count": 2, "total": 5}, {"unit_price": 4, "count": 2}, {"total": 6}],
        ),
        ({1, 2}, [[2, 1]], [[1, 1], [1, 2, 3]]),
        ({"a": 1}, [{"a": "1"}], [{}, {"a": 1, "b": 2}]),
        (Order("tea"), [{"drink": "tea"}, '{"drink": "tea", "cups": 1}'], [{}, {"drink": "tea", "size": 2}]),
        (Order("tea", 2), [{"drink": "tea", "cups": 2}], [{"drink": "tea"}]),
        (
            Bill(total=Decimal("1250.5"), paid=True),
            [{"total": "1,250.50", "paid": "Yes"}],
            [{"total": 1250.5}],
        ),
        (
            CALL,
            ["mail", {"name": "mail"}, {"function": "mail", "arguments": {"to": "Ann", "copies": 1}}],
            ["post", {"name": "mail", "arguments": {"to": "Bob"}}],
        ),
    ],
    ids=lambda value: "" if isinstance(value, list) else type(value).__name__,
)
def test_values_are_compared_as_values(value, right, wrong):
    assert [written for written in right if not same(written, value)] == []
    assert [written for written in wrong if same(written, value)] == []


@pytest.mark.parametrize(
    ("written", "value"), [("02/11/2025", date(2025, 11, 2)), ("12,125", 12.125), ("1.250", 1250)]
)
def test_what_could_mean_two_things_is_not_guessed(written, value):
    with pytest.raises(Ambiguous, match="write it"):
        same(written, value)


def read(tmp_path, content, name="cases.csv"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_cases(tmp_path / name)


@pytest.mark.parametrize(
    "content",
    [
        'input,price,day\n"Hi, you",12.125,2025-11-02\nBye,0.5,2025-03-14',
        "\ufeffInput;Price;Day\r\nHi, you;12,125;02/11/2025\r\n;;\r\nBye;0,5;14/03/2025\r\n",
        "My cases\t\t\n\n input \tprice\tday\t\nHi, you\t12.125\t11/2/2025\t\n\nBye\t.5\t3/14/2025\t\n",
        'sep=,\rinput, price, day\r "Hi, you", 12.125, 2025-11-02\rinput, price, day\rBye,$0.50,2025-03-14',
        '```jsonl\n{"input": "Hi, you", "price": 12.125, "day": "2025-11-02"}\r\n\r\n'
        '\ufeff{"input": ["Bye"], "holes": {"price": 0.5, "day": "2025-03-14"}}\n```',
    ],
)
def test_files_are_read_as_people_save_them(tmp_path, content):
    cases = read(tmp_path, content)
    assert [case.input for case in cases] == ["Hi, you", "Bye"]
    for case, price, day in zip(cases, (12.125, 0.5), (date(2025, 11, 2), date(2025, 3, 14)), strict=True):
        expected = case.expected(["price", "day"])
        assert same(expected["price"], price) and same(expected["day"], day)
        assert not same(expected["day"], date(2025, 2, 11))


@pytest.mark.parametrize("mark", ",\t;")
@pytest.mark.parametrize("header", ['input,"Order\nnumber"', '"Order\nnumber",input'])
def test_a_heading_and_a_cell_may_hold_a_line_break(tmp_path, header, mark):
    (case,) = read(tmp_path, f'Title\n{header}\n"7\n8","7\n8"\n'.replace(",", mark))
    assert (case.line, case.input, case.expected(["order_number"])) == (4, "7\n8", {"order_number": "7\n8"})


def test_a_column_is_a_key_of_the_case_only_if_it_holds_one(tmp_path):
    cases = read(tmp_path, 'input,Results,calls,holes\na,good,3,18\nb,"[1, 2]",,9\n')
    assert cases[1].fields == {"Results": "[1, 2]", "calls": "", "holes": "9"}
    (case,) = read(tmp_path, 'input\tresults\na\t[{"name": "now", "result": 1}]\n')
    assert (case.results, case.fields) == ([{"name": "now", "result": 1}], {})


@pytest.mark.parametrize("key", ["messages", "input"])
def test_chat_messages_are_a_case(tmp_path, key):
    said = [
        ("system", "Be brief"),
        ("user", "Hi"),
        ("assistant", "Hello"),
        ("User", [{"text": "Bye"}]),
        ("assistant", "Bye"),
    ]
    (case,) = read(tmp_path, json.dumps({key: [{"role": role, "content": text} for role, text in said]}))
    assert case.turns == (CaseTurn("Hi", given={"answer": "Hello"}), CaseTurn("Bye", reply="Bye"))


def test_a_field_named_given_is_the_users_outside_a_turn(tmp_path):
    (case,) = read(tmp_path, '{"input": "a", "given": {"name": "Ada"}}')
    assert (case.turns, case.fields) == ((CaseTurn("a"),), {"given": {"name": "Ada"}})


def test_a_dialogue_may_take_several_lines_and_a_field_may_be_named_turns(tmp_path):
    row = {"turns": [{"input": "a", "reply": "b"}, {"input": "c"}]}
    text = f'{json.dumps(row, indent=2)}\n\n{json.dumps(row)}\n{{"input": "d", "turns": 3, "messages": "e"}}'
    first, second, third = read(tmp_path, text)
    assert first.turns == second.turns and first.as_json() == row and (first.id, second.id) == (1, 13)
    assert third.fields == {"turns": 3, "messages": "e"}


@pytest.mark.parametrize(
    ("kind", "written", "text"),
    [
        (int, "1,250", "1250"),
        (float, "(12,50)", "-12.5"),
        (bool, "Yes", "true"),
        (bool, 0.0, "false"),
        (int | None, "N/A", "null"),
        (str, 1001, "1001"),
        (str, "Yes", "Yes"),
        (choice("status", "refund"), "Refund", "refund"),
        (choice("yes", "no"), False, "no"),
        (choice({"card payment": 7}), "card payment", "card payment"),
        (date, "14/03/2025", "2025-03-14"),
        (time, "6:00 PM", "18:00"),
        (list[int], "1, 2", "[1, 2]"),
        (list[str], "tea", '["tea"]'),
        (Order, "{'drink': 'tea', 'extras': 'milk, honey'}", '{"drink": "tea", "extras": ["milk", "honey"]}'),
        (Bill, {"total": "1,250.50", "paid": "Yes"}, '{"total": 1250.50, "paid": true}'),
    ],
)
def test_a_written_value_gives_its_hole_s_text(kind, written, text):
    assert text_of(written, as_shape(kind)) == text


@pytest.mark.parametrize(
    ("kind", "written"), [(int, "5 or so"), (date, "02/11/2025"), (int, "1.250"), (Order, {})]
)
def test_a_value_that_is_unfit_or_in_doubt_gives_no_text(kind, written):
    with pytest.raises(ConstraintError):
        text_of(written, as_shape(kind))


def test_a_case_goes_by_the_line_on_which_it_starts(tmp_path):
    cases = read(tmp_path, 'Title\n\ninput\n"two\nlines"\nwith, a comma\n')
    assert [(case.id, case.input) for case in cases] == [(4, "two\nlines"), (6, "with, a comma")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"input": "a"}\n\n{"input": "b",}', "line 3: it is not a JSON object"),
        ('{"text": "a"}', "line 1: it has no 'input', but 'text'"),
        ('{"input": "a", "hole": {}}', "line 1: 'hole' is no key of a case: write 'holes'"),
        ('{"input": "a", "reply": {"has": "b"}}', "line 1: 'reply' must be"),
        ('{"input": "a", "reply": {"regex": "("}}', "line 1: the reply's regex is invalid"),
        ('{"input": "a", "calls": ["mail"]}', "line 1: 'calls' must be"),
        ('{"id": 1, "input": "a"}\n{"id": 1, "input": "b"}', "line 2: line 1 has the id 1 too"),
        ('[{"input": "a"}]', "one JSON array"),
        (b'{"input": "a"}\n{"input": "caf\xe9"}', "line 2: it is not UTF-8"),
        ("input,n\na,1\n".encode("utf-16"), "line 1: it is not UTF-8"),
        ("text,n\na,1", "--input COLUMN"),
        ("input,n,n\na,1,2", "line 1: two columns are named 'n'"),
        ("input,n\na,1\nb,1,250", "line 3: it has 3 cells"),
        ('input,n\n"a,1\nb,2', "line 2: its quotation marks"),
        ('input\tn\n"Big\t1\nsmall\t2\nit is 27"\t3', 'line 2: a cell starts with "'),
        ('n|input\n1|"Big\n2|it is 27"', 'line 2: a cell starts with "'),
        ('input\tn\n"Big\t27"', 'line 2: a cell starts with "'),
        ("input,calls\na,[]\nb,mail", "line 3: the cell of 'calls' is not JSON"),
        ('{"turns": []}', "line 1: 'turns' must be a list"),
        ('\n{"turns": [{"input": "a"}, "b"]}', "line 2, turn 2: it must be an object"),
        ('{"turns": [{"input": "a"}, {"holes": {}}]}', "line 1, turn 2: its 'input' must be a text"),
        ('{"turns": [{"input": "a"}, {"input": []}]}', "turn 2: only the first"),
        ('{"turns": [{"input": "a", "gives": {}}]}', "turn 1: 'gives' is no key of a turn: write 'given'"),
        ('{"turns": [{"input": "a", "given": "b"}]}', "turn 1: 'given' must be an object"),
        ('{"turns": [{"input": "a", "given": {"n": 1}, "holes": {"n.m": 1}}]}', "both given and expected"),
        ('{"turns": [{"input": "a", "holes": {"n": [{"one_of": []}]}}]}', "turn 1: 'one_of' must be a list"),
        ('{"turns": [{"input": "a"}], "reply": "b"}', "line 1: 'reply' belongs in one of its 'turns'"),
        ('{"turns": [{"input": "a"}], "input": "b"}', "both 'input' and 'turns'"),
        (
            '{"turns": [\n  {"input": "a"}\n  {"input": "b"}]}',
            "line 1: it is not a JSON object (Expecting ','",
        ),
        ('{"messages": [{"role": "user", "content": "a"}, {"role": "tool"}]}', "line 1: message 2 must be"),
        ('{"messages": [{"role": "user", "content": [{"type": "image"}]}]}', "message 1 has no text"),
        ("input,n\n" + ",1\n" * 30, "line 11: 'input' is empty.\n20 more"),
    ],
)
def test_a_bad_row_is_named_by_its_line(tmp_path, content, cause):
    with pytest.raises(CaseError) as error:
        read(tmp_path, content)
    assert cause in str(error.value)

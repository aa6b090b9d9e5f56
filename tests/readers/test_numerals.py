"""Numbers as people write them."""

import pytest

from tfrl.support.numerals import ambiguity, meanings, read_whole_number


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *[("0.500", [0.5]), ("0,5", [0.5]), ("\u22121,5e3", [-1500]), ("+1,300.5", [1300.5]), ("1.300,50", [1300.5])],
        *[("1 300,5", [1300.5]), ("1'300", [1300]), ("1.234.567", [1234567]), ("100_000", [100000])],
        *[("1.300", [1.3, 1300]), ("-1,300", [-1.3, -1300])],
        *[(text, []) for text in ("", "nan", "sNaN", "inf", "1e999999999", "1,2,3", "1 30", "+-1", "5 kW")],
    ],
)
def test_a_text_has_the_meanings_that_some_country_gives_it(text, expected):
    assert list(map(float, meanings(text))) == expected


def test_a_whole_number_is_exact_and_has_one_meaning():
    assert read_whole_number("9007199254740993") == 2**53 + 1
    assert [read_whole_number(text) for text in ("1e5", "1,000,000", "2.5", "1.000")] == [10**5, 10**6, None, None]
    assert ambiguity("100.000") == "The point in 100.000 may mark thousands or decimals. Write 100000 or 100."

import pytest

from wiresum.common.wording import some_of


@pytest.mark.parametrize(
    ("names", "last", "expected"),
    [
        ("", "and", ""),
        ("a", "and", "a"),
        ("abc", "", "a, b, c"),
        ("abc", "or", "a, b or c"),
        ("abcde", "", "a, b, c and 2 more"),
        ("abcde", "or", "a, b, c or 2 more"),
    ],
)
def test_a_list_of_names_is_cut_short(names, last, expected):
    assert some_of(names, most=3, last=last) == expected

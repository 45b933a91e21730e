"""An item that is taken out of an array and put back leaves no trace, and neither does the reverse."""

import pytest

from smartinstall._formats.toml_arrays import ArrayItem, ArrayText
from smartinstall._formats.toml_editor import parsed

ARRAYS = [
    '["a", "b", "c"]',
    "[ 'a', 'b' ]",
    '["a","b",]',
    '["a"]',
    '[\n  "a",\n  "b, ]#",  # why\n  "c",\n]',
    '[\n\t"a",\n\t"b"  # last\n]',
    '[  # all\n    "a",\n]',
    '[\n    "a",\n]',
    '["a",\n "b",\n "c"]',
    '[\n  [\n    { x = "1" },  # inner\n  ],\n  { y = [1, 2] },\n]',
]


@pytest.mark.parametrize("text", ARRAYS)
def test_an_item_goes_back_where_it_was(text):
    values = parsed(text)
    for number in range(len(values)):
        array = ArrayText(text)
        item = array.pop(number)
        assert parsed(array.text) == values[:number] + values[number + 1 :]
        array.insert(number, item)
        assert parsed(array.text) == values
        # With one item left, nothing tells how the two were set apart.
        assert array.text == text or (len(values) == 2 and "\n" not in text)


@pytest.mark.parametrize("text", [*ARRAYS, "[]"])
def test_an_added_item_leaves_no_trace(text):
    array = ArrayText(text)
    array.append(ArrayItem('"new"'))
    assert parsed(array.text) == [*parsed(text), "new"]
    array.pop(len(array.items) - 1)
    assert array.text == text


def test_a_comment_is_not_lost_in_an_array_of_one_line():
    array = ArrayText('["a", "b"]')
    array.insert(1, ArrayItem('"new"', "  # why", "    "))
    assert parsed(array.text) == ["a", "new", "b"] and "# why" in array.text

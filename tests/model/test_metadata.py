import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.properties import seeded

from smartinstall._model.metadata import Metadata, applicable, parse_metadata

REQUIREMENTS = st.lists(st.sampled_from(["a>=1", "b ; extra == 'x'", "c (<2, >1)", "d @ https://h/d.whl"]))
OTHER_FIELDS = st.sampled_from(
    [
        b"License: a\n  Requires-Dist: no\n        \n  Name: no",
        b"Author: J\xf6rg",
        "Author: Jörg\u2028Name: no".encode(),
        b"Summary: one line\nand a second, not indented\n  and a third",
        b"Summary: a\rName: no",
        b"Summary: a\nFrom the makers of b",
        b"License-File: ../LICENSE",
        b"X-Unknown:",
    ]
)


@seeded
@given(
    REQUIREMENTS,
    st.lists(OTHER_FIELDS),
    st.sampled_from([" ", "\n  ", "\t"]),
    st.sampled_from([b"\n", b"\r\n"]),
    st.randoms(use_true_random=False),
)
def test_fields_are_found_whatever_is_around_them(requirements, others, space, newline, random):
    fields = [f"Requires-Dist: {line.replace(' ', space)}".encode() for line in requirements]
    for field in (b"name:A_b", b"Version: 1.0 ", b"REQUIRES-PYTHON: >=3.9", b"Provides-Extra: X_y", *others):
        fields.insert(random.randint(0, len(fields)), field)
    data = b"\n".join([*fields, b"", b"Requires-Dist: in-the-description"]).replace(b"\n", newline)
    assert parse_metadata(data) == Metadata("a-b", "1.0", tuple(requirements), ">=3.9", ("x-y",))


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"", Metadata()),
        (b"\nName: a", Metadata()),
        (b"<html>Not found</html>", Metadata()),
        (b"\xef\xbb\xbfMetadata-Version: 2.1\nName: a", Metadata("a")),
        (b"Requires-Dist: a\xff\nRequires-Dist: b", Metadata(requires=("a\ufffd", "b"))),
        (
            b"Name: a\nName: b\nVersion: 1\nVersion: 2\nRequires-Python: >=3\nRequires-Python: >=2",
            Metadata("a", "1", (), ">=3"),
        ),
    ],
)
def test_odd_metadata(data, expected):
    assert parse_metadata(data) == expected


@pytest.mark.parametrize(("extras", "names"), [((), "a f"), (("x-y",), "a c f")])
def test_which_requirements_apply(extras, names):
    lines = [
        "a",
        "b ; os_name == 'nt'",
        "c ; extra == 'X_y'",
        "not a requirement",
        "e ; os_name ~= 'posix'",
        "f ; extra == 'z' or os_name == 'posix'",
    ]
    assert [found.name for found in applicable(lines, {"os_name": "posix"}, extras)] == names.split()

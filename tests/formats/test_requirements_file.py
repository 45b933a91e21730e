"""The requirements files that are refused, each with the place that is wrong."""

import codecs

import pytest

from smartinstall import UsageError
from smartinstall._formats.requirements_file import read_requirements


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (codecs.BOM_UTF16_LE + b"t\0o", "is not valid UTF-16"),
        (b"torch\n-r https://files.invalid/more.txt", ":2: this command cannot read a file at a URL"),
        (b"torch\n--index-url", ":2: --index-url needs a value"),
        (b"torch\n--find-links 'unclosed", ":2: No closing quotation"),
        (b"torch\n--newer", ":2: no such option: --newer"),
    ],
)
def test_a_file_that_cannot_be_read(tmp_path, data, problem):
    with pytest.raises(UsageError, match=rf"requirements\.txt.*{problem}"):
        read_requirements(tmp_path / "requirements.txt", data=data)

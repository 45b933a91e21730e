from pathlib import Path

import pytest
from packaging.requirements import Requirement

from smartinstall._formats.poetry import requirement_lines


@pytest.mark.parametrize(
    ("dependency", "line"),
    [
        ("*", "x"),
        ("1.2.3", "x==1.2.3"),
        ("1.2.*", "x==1.2.*"),
        ("^1.2.3", "x>=1.2.3,<2"),
        ("^0.2.3", "x>=0.2.3,<0.3"),
        ("^0.0.3", "x>=0.0.3,<0.0.4"),
        ("^0", "x>=0,<1"),
        ("~1.2.3", "x>=1.2.3,<1.3"),
        ("~1", "x>=1,<2"),
        (">= 1.2 < 2, != 1.5", "x>=1.2,<2,!=1.5"),
        ("^1 || ^2", "x>=2,<3"),
        ({"version": "1", "extras": ["a"], "platform": "linux"}, "x[a]==1; sys_platform == 'linux'"),
        ({"python": ">=3.9,<3.12"}, "x; python_version < '3.12' and python_version >= '3.9'"),
        ({"git": "git@host.example:a/b.git", "tag": "v1"}, "x @ git+ssh://git@host.example/a/b.git@v1"),
    ],
)
def test_poetrys_notation(dependency, line):
    assert list(map(Requirement, requirement_lines("x", dependency, Path()))) == [Requirement(line)]

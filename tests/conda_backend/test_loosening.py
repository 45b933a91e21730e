import pytest

from smartinstall._catalog.catalog import load_catalog
from smartinstall._catalog.conda import CondaCatalog
from smartinstall._conda.search import ceilings, forms_of, pinned_to
from smartinstall._environment.conda import PackageRecord
from smartinstall._formats.match_spec import parse_match_spec

CATALOG = CondaCatalog(load_catalog())


@pytest.mark.parametrize(
    ("written", "looser"),
    [
        ("zlib", []),
        ("zlib=1.2.11=h0_3", ["zlib=1.2.11", "zlib 1.2.*", "zlib 1.*", "zlib"]),
        ("numpy>=1.19,<1.22", ["numpy"]),
        ("tzdata=2022a=h0_0", ["tzdata=2022a", "tzdata"]),
        ("python=3.8", ["python >=3.8", "python"]),
        ("pytorch::pytorch=1.12.1", ["pytorch 1.12.*", "pytorch >=1.12", "pytorch"]),
        ("mine::plain=1", ["mine::plain"]),
        ("./plain-1.0-h0_0.conda", []),
    ],
)
def test_the_forms_of_a_spec(written, looser):
    assert list(map(str, forms_of(parse_match_spec(written), CATALOG))) == [written, *looser]


@pytest.mark.parametrize(
    ("written", "version", "expected"),
    [
        ("zlib=1.2", "1.2.11", "zlib=1.2"),
        ("zlib=1.2", "1.20.1", "zlib=1.20"),
        ("zlib=1.2.11=h0_3", "1.2.11", "zlib=1.2.11"),
        ("numpy==1.21.6", "1.26.4", "numpy==1.26.4"),
        ("numpy<1.22", "1.26.4", "numpy=1.26"),
        ("openssl=1.1.1q=h0_0", "1.1.1w", "openssl=1.1.1w"),
    ],
)
def test_a_new_pin_is_as_exact_as_the_old(written, version, expected):
    spec = parse_match_spec(written)
    assert str(pinned_to(PackageRecord(spec.name, version, "other_0"), spec, CATALOG)) == expected


def test_ceilings():
    assert ceilings((1, 12), (2, 2)) == [(2,), (2, 1), (2, 2)]
    assert ceilings((3, 8), (3, 10)) == [(3, 9), (3, 10)]
    assert ceilings((2, 5), (2, 4)) == ceilings((2, 5), (1, 13)) == []

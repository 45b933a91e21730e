"""Properties of the readers of wheels and of the build files in them."""

import io
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.properties import made_of, seeded
from support.wheels import torch

from smartinstall._catalog.catalog import load_catalog
from smartinstall._inspect import archives
from smartinstall._inspect.build_info import inspect_files
from smartinstall._model.metadata import Metadata
from smartinstall._model.variant import Variant

WHEEL = torch("2.7.1", "cu126", "7.5 9.0").data
RULES = load_catalog().reference_family.inspection


@seeded
@given(st.integers(0, len(WHEEL)), st.binary(max_size=8), st.integers(22, len(WHEEL)))
def test_a_wheel_reads_the_same_by_ranges_and_a_damaged_one_is_a_known_error(place, noise, tail):
    def read(file):
        try:
            return archives.inspect_wheel(file, RULES)
        except archives.ARCHIVE_ERRORS:
            return None

    data = WHEEL[:place] + noise + WHEEL[place + len(noise) :]
    whole = read(io.BytesIO(data))
    assert whole is None or whole == read(
        archives.RangeFile(len(data), data[-tail:], lambda start, end: data[start:end])
    )


@seeded
@given(made_of("__version__ = '1+", "cu126", "\ncuda = '", "12.6", "9999", "code=sm_", "90a", '"cuda": ', "\nhip = '"))
def test_build_files_give_a_variant_or_nothing(text):
    _, variant, gpus = inspect_files(Metadata(), [(rule.file, text.encode(errors="replace")) for rule in RULES], RULES)
    assert (not variant or Variant.mentioned_in(variant)) and all(gpu[0].isdigit() for gpu in gpus)


@pytest.mark.parametrize(
    ("version", "files", "requires"),
    [
        ("2.2", {}, ()),
        ("2.2\nDynamic: Requires-Dist", {}, None),
        ("1.1", {"a.egg-info/SOURCES.txt": "setup.py"}, ()),
        ("1.1", {"a.egg-info/SOURCES.txt": "a.egg-info/requires.txt", "a.egg-info/requires.txt": "six"}, ("six",)),
        ("1.0", {"setup.py": "from distutils.core import setup"}, ()),
        ("1.0", {"setup.py": "import distutils; setup(install_requires=computed())"}, None),
        ("1.0", {}, None),
    ],
)
def test_a_source_archive_that_lists_no_requirements_may_have_none(version, files, requires):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in {"PKG-INFO": f"Metadata-Version: {version}\nName: a\nVersion: 1\n", **files}.items():
            archive.writestr(f"a-1/{name}", text)
    info = archives.inspect_sdist(buffer, "a-1.zip")
    assert (info and info.metadata.requires) == requires

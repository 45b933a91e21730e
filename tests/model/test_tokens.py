import random
import string

import pytest

from smartinstall._model import tokens
from smartinstall._model.text import without_credentials
from smartinstall._model.tokens import remember_tokens, remember_variables

HEX = "0123456789abcdef" * 2
GUID = "3f2a9c1e-7b4d-4e8a-9c21-5d6f0a1b2c3d"


@pytest.fixture(autouse=True)
def nothing_known(monkeypatch):
    monkeypatch.setattr(tokens, "_known", {})


@pytest.mark.parametrize(
    ("url", "token"),
    [
        ("https://host/{}/owner/repo/python/simple/", "x7Kq2LmP9vRt4WzB"),
        ("https://host/{}/owner/a-1.0-py3-none-any.whl", "1xK9q-Zr7TbM2wVn8LcY"),
        ("https://host/{}/simple", HEX),
        ("https://host/auth/{}/simple/a/", GUID),
        ("https://host/t/{}/channel/linux-64/a-1.0.conda", f"ab-{GUID}"),
        ("https://host/t/{}/owner/simple", "plainwords"),
    ],
)
def test_a_token_is_told_by_its_looks_and_place(url, token):
    assert without_credentials(f"see ({url.format(token)}).") == f"see ({url.format('****')})."


@pytest.mark.parametrize(
    "url",
    [
        f"https://host/packages/ab/cd/{HEX}/a-1.0-py3-none-any.whl",
        f"https://host/packages/ab/cd/{HEX}/simplejson-3.0-py3-none-any.whl",
        "https://host/packages/source/t/torchvision/torchvision-1.0.tar.gz",
        f"https://host/company/{GUID}/_packaging/{GUID}/pypi/simple/",
        f"https://host/{HEX}01234567/cu128",
        "https://host/MyCompanyPackages/pypi-cu118-py310/DataScience2024Q1/cu118torch210cxx11/simple",
        "https://host/releases/download/v2.8.3/flash_attn-2.8.3%2Bcu12torch2.7cxx11abiTRUE-cp312-cp312-linux_x86_64.whl",
        "file:///tmp/x7Kq2LmP9vRt4WzB/simple",
    ],
)
def test_names_hashes_and_commits_are_no_tokens(url):
    remember_tokens(url)
    assert without_credentials(url) == url


def test_nearly_every_random_token_is_found():
    choices = random.Random(1).choices
    urls = [f"https://host/{''.join(choices(string.ascii_letters + string.digits, k=16))}/simple" for _ in range(1000)]
    assert sum(without_credentials(url) == url for url in urls) < 25


def test_an_addresses_token_is_hidden_in_its_links_too():
    link = f"https://files.example/{HEX}/a-1.0.tar.gz"
    assert without_credentials(link) == link
    remember_tokens(f"https://host/{HEX}/owner")
    assert without_credentials(link) == "https://files.example/****/a-1.0.tar.gz"


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [("TOKEN", "abc", True), ("A", "plain-words", True), ("A", "prod", False), ("A", "rocm6.2.4", False)],
)
def test_a_variable_among_the_folders(name, value, is_secret):
    remember_variables(f"-i https://host/${{{name}}}/simple", {name: value}.get)
    shown = f"${{{name}}}" if is_secret else value
    assert without_credentials(f"https://host/{value}/abcd/{value}.whl") == f"https://host/{shown}/abcd/{value}.whl"

"""The [conda] table of a family file."""

from pathlib import Path

import pytest
import yaml
from support.channel import hide_programs

from smartinstall._catalog.catalog import load_catalog
from smartinstall._catalog.conda import CondaCatalog

ACME = """
format = 1

[packages.acme]

[[offers]]
source = "Our build pipeline"

[conda]
source = "Our feedstock"
lead = "py-acme"
packages = { py-acme = "acme" }
marked = "py-acme"
names = { acme = "py-acme" }
dependants = "acme-zoo"
builds = [
  { cuda = "13.0", versions = ">=2.0", gpus = "7.5 8.0 9.0" },
  { cuda = "12.6", versions = ">=1.0", gpus = "6.0 7.0 8.0 9.0" },
]
"""


@pytest.fixture
def rewrite(cli, monkeypatch):
    hide_programs(monkeypatch)

    def run(family, dependency, *machine):
        Path("acme.toml").write_text(family)
        Path("environment.yml").write_text(f"channels:\n  - conda-forge\ndependencies:\n  - {dependency}\n")
        return cli("rewrite", "environment.yml", "--catalog", "acme.toml", "--machine", *machine)

    return run


@pytest.mark.parametrize("family", CondaCatalog(load_catalog()).families, ids=lambda family: family.name)
def test_every_shipped_family_can_be_verified(family):
    lead = family.family.lead
    assert lead in family.source.packages.values()
    assert family.family.packages[lead].smoke_test


@pytest.mark.parametrize(
    ("dependency", "machine", "expected"),
    [
        ("acme", "cpu", {"py-acme * *cpu*"}),
        ("acme", "gtx1080 --driver 580", {"py-acme >=1.0 *cuda*", "cuda-version >=12.6,<13"}),
        ("acme-zoo", "h100 --driver 580", {"acme-zoo", "py-acme >=1.0 *cuda*", "cuda-version >=12.6,<14"}),
    ],
)
def test_a_users_own_family_is_steered(rewrite, dependency, machine, expected):
    done = rewrite(ACME, dependency, *machine.split())
    assert set(yaml.safe_load(done.out)["dependencies"]) == expected


@pytest.mark.parametrize(
    ("right", "wrong", "error"),
    [
        ('lead = "py-acme"', 'lead = "acme"', "conda.lead: acme is not in conda.packages"),
        ('py-acme = "acme"', 'py-acme = "other"', "conda.packages: other is not in [packages]"),
        ('">=2.0"', '"<2.0"', "conda.builds[0].versions: '<2.0' must start with the oldest version"),
        ("marked =", 'only_pip = "tpu"\nmarked =', "conda.only_pip: 'tpu' is not rocm, xpu or jetson"),
    ],
)
def test_a_mistake_is_named_by_its_key(rewrite, right, wrong, error):
    done = rewrite(ACME.replace(right, wrong), "acme", "cpu")
    assert done.code == 2
    assert error in done.err

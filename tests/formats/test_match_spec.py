import pytest

from smartinstall import UsageError
from smartinstall._formats.match_spec import parse_match_spec, variant_in


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("PyTorch=1.9", ("pytorch", "1.9.*", "", "")),
        ("pytorch==1.9", ("pytorch", "==1.9", "", "")),
        ("pytorch >= 1.9, <2", ("pytorch", ">=1.9,<2", "", "")),
        ("pytorch=1.9.0=py3.8_cuda11.1_0", ("pytorch", "1.9.0", "py3.8_cuda11.1_0", "")),
        ("pytorch=*=cuda*", ("pytorch", "", "cuda*", "")),
        ("pytorch/label/x::pytorch 2.5.* *cpu*", ("pytorch", "2.5.*", "*cpu*", "pytorch/label/x")),
        ("pytorch[version='>=2,<3', build=cuda*]", ("pytorch", ">=2,<3", "cuda*", "")),
        ("jax[cuda12]>=0.5", ("jax", ">=0.5", "", "")),
        ("torch==2.5.1+cu118", ("torch", "==2.5.1", "", "")),
    ],
)
def test_the_parts_of_a_spec(text, parts):
    spec = parse_match_spec(text)
    assert (spec.name, spec.version, spec.build, spec.channel) == parts


@pytest.mark.parametrize(
    ("text", "versions", "allowed"),
    [
        ("pytorch=1.9", ">=1.9.1", True),
        ("pytorch 1.9", ">=1.9.1", False),
        ("pytorch 1.9|>=2.1", ">=2.0,<2.1", False),
        ("pytorch 1.9|>=2.1", ">=2.0", True),
        ("pytorch", "==0.1", True),
    ],
)
def test_which_versions_a_spec_allows(text, versions, allowed):
    assert parse_match_spec(text).allows(versions) is allowed


@pytest.mark.parametrize(
    ("text", "variant"),
    [
        ("cuda129_mkl_0", "cu129"),
        ("py3.9_cuda11.3_0", "cu113"),
        ("py312cuda120h1_0", "cu120"),
        ("faiss-gpu", "cuda"),
        ("cpu_generic_0", "cpu"),
        ("py312h1_0", "None"),
    ],
)
def test_the_variant_in_a_build_string(text, variant):
    assert str(variant_in(text)) == variant


def test_a_bad_spec_is_refused_with_its_place():
    with pytest.raises(UsageError, match=r"e\.yml:3: '-x' is not a match spec"):
        parse_match_spec("-x", "e.yml:3")

import json
import shutil
import subprocess
from pathlib import Path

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
        ("torch>=2.0+cu118,<2.6", ("torch", ">=2.0,<2.6", "", "")),
        ("torch===2.5.1", ("torch", "==2.5.1", "", "")),
        ("pytorch=2.5|2.6", ("pytorch", "2.5.*|2.6", "", "")),
        ("x264=1!164.3095", ("x264", "1!164.3095.*", "", "")),
        ("https://example.com/c/noarch/ml-dtypes-1%212.0-py_0.conda#0a1b", ("ml-dtypes", "1!2.0", "py_0", "")),
        (r"C:\my packages\pytorch-2.5.1-cpu_0.tar.bz2", ("pytorch", "2.5.1", "cpu_0", "")),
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


@pytest.mark.parametrize(
    "text", ["a\0::b", "a[b='\n']", "a=" + "1" * 5000, "-a-1-0.conda", "https://example.com/a.zip"]
)
def test_what_no_program_could_take_is_refused(text):
    with pytest.raises(UsageError, match="is not a match spec"):
        parse_match_spec(text)


def test_a_label_that_is_ruled_out_is_no_wish():
    spec = parse_match_spec("torch>=2,!=2.7.1+cu118")
    assert (spec.version, spec.label) == (">=2", "")


def test_only_the_keys_of_one_build_go_with_it():
    spec = parse_match_spec("pytorch=2.5=cuda*[build_number=303, when='python[version=\">=3\"]', extras=[a,b]]")
    assert str(spec.without_build()) == """pytorch[version="2.5",when='python[version=">=3"]',extras=[a,b]]"""


SPECS = [
    "a",
    "a=2.5",
    "a 2.5",
    "a ==2.5",
    "a=2.5.*",
    "a=2.5*",
    "a~=2.5.0",
    "a >= 2.5, <2.6.1",
    "a!=2.5.1",
    "a=2.5|2.6",
    "a=2.5|=2.6",
    "a 2.5|=2.6",
    "a=2.5,!=2.5.1",
    "a=2.5|2.6=cuda*",
    "a=2.5=cuda*",
    "a==2.5=cuda_1",
    "a =2.5 cuda*",
    "a=*=cuda*",
    "a=1!164.3095",
    "a=1!164.3095=cpu_0",
    "a>=1!100",
    "a[version='=2.5']",
    "a[version='=2.5', build=cuda*]",
    "a[version='2.5']",
    'a[version=">=2.5, <2.6" build="cpu*"]',
    "a[build_number=1]",
    "a=2.5[build_number='>=1']",
    "a >=2.6 cuda*[license=MIT]",
    "a[subdir=noarch]",
    "site::a=2.5[build_number=0]",
    "site/linux-64::a",
    "a[channel=other]",
    "a[md5=0a]",
    "https://example.com/site/linux-64/a-2.5.1-cpu_0.conda",
]
WHAT_EACH_MATCHES = """
import itertools, json, sys
from conda.models.match_spec import MatchSpec
from conda.models.records import PackageRecord

records = [
    PackageRecord(
        name="a", version=version, build=build, build_number=int(build[-1]), channel=channel, subdir=subdir,
        license=license, md5=md5, fn=f"a-{version}-{build}.conda",
    )
    for version, build, (channel, subdir, license, md5) in itertools.product(
        ["2.4", "2.5", "2.5.1", "2.5.2", "2.50", "2.6", "2.6.1", "1!164.3095", "1!164.3095.1"],
        ["cpu_0", "cuda_1"],
        [("site", "linux-64", "MIT", "0a"), ("other", "noarch", "BSD", "0b")],
    )
]
specs = map(MatchSpec, json.load(sys.stdin))
print(json.dumps([[spec.get("url"), *(str(record) for record in records if spec.match(record))] for spec in specs]))
"""


def test_a_rewritten_spec_means_to_conda_what_the_written_one_did():
    conda = shutil.which("conda") or pytest.skip("conda is not on PATH; .ci/conda installs it")
    root = Path(conda).resolve().parents[1]
    python = shutil.which("python", path=root / "bin") or shutil.which("python", path=root)

    def matches(specs):
        command = [python, "-I", "-c", WHAT_EACH_MATCHES]
        done = subprocess.run(command, input=json.dumps(specs), stdout=subprocess.PIPE, text=True, check=True)
        return dict(zip(SPECS, json.loads(done.stdout), strict=True))

    rewritten = [str(parse_match_spec(text).changed(name="b").changed(name="a")) for text in SPECS]
    written = matches(SPECS)
    assert all(map(any, written.values()))
    assert matches(rewritten) == written

import pytest
from support import channel as local
from support.channel import need


@pytest.fixture(scope="session")
def channel(tmp_path_factory):
    return local.publish(tmp_path_factory.mktemp("conda") / "channel")


@pytest.fixture(autouse=True)
def no_conda_settings(request, monkeypatch, tmp_path):
    for name in ("CONDA_PREFIX", "CONDA_EXE", "MAMBA_EXE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("CONDA_OVERRIDE_CUDA", "")  # no GPU; conda would start a process to look for one
    monkeypatch.setenv("CONDA_REGISTER_ENVS", "false")
    if not request.node.get_closest_marker("real"):
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.setenv("MAMBA_ROOT_PREFIX", str(tmp_path / "root"))
        monkeypatch.setenv("CONDA_PKGS_DIRS", str(tmp_path / "pkgs"))
        monkeypatch.setenv("CONDA_ENVS_DIRS", str(tmp_path / "root" / "envs"))
        monkeypatch.setenv("CONDA_NUMBER_CHANNEL_NOTICES", "0")


@pytest.fixture
def mamba(cli, channel, hardware):
    need("micromamba")
    return lambda *words: cli("--installer", "micromamba", "-c", channel, "--override-channels", *words)


@pytest.fixture(params=[pytest.param("conda", marks=pytest.mark.conda_twin), "micromamba"])
def program(request):
    need(request.param)
    return request.param


@pytest.fixture
def either(cli, channel, hardware, program):
    """As `mamba`, once with each program."""
    return lambda *words: cli("--installer", program, "-c", channel, "--override-channels", *words)

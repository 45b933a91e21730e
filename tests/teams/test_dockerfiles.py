"""The example Dockerfiles' commands, on a computer with no GPU, as an image is built."""

from pathlib import Path

from support.dockerfiles import commands_in


def test_a_lock_is_installed_without_its_request(cli, index, hardware, venv):
    Path("requirements.txt").write_text("torch\n")
    assert cli("lock", "-r", "requirements.txt", "--machine=h100", "--driver=550", *index.options).code == 0
    Path("requirements.txt").unlink()
    (command,) = commands_in("Dockerfile", "h100-driver550", venv.path)
    run = cli(*command)
    assert (run.code, venv.installed().get("torch")) == (0, "2.14.0+cu126"), run.err


def test_a_uv_project_is_installed_as_it_is_locked(project, rewrite, cli, monkeypatch):
    checkout = project("torch", more='[dependency-groups]\ndev = ["plain"]\n')
    assert rewrite("cpu", "gtx1080").code == 0
    checkout.run("uv", "lock")
    image = checkout.clone("image")
    for name in "UV_PROJECT_ENVIRONMENT", "VIRTUAL_ENV":
        monkeypatch.setenv(name, str(image.path / ".venv"))
    runs = [cli(*command) for command in commands_in("uv.Dockerfile", "gtx1080", "")]
    assert [run.code for run in runs] == [0, 0], [run.err for run in runs]
    assert image.installed()["torch"] == "2.14.0+cu126" and "plain" not in image.installed()

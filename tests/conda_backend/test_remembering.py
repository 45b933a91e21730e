"""A conda environment remembers what it was made for. Real micromamba, on a local channel."""

from support import world


def test_the_machine_is_kept_until_it_is_overruled(mamba):
    assert mamba("-p", "env", "--no-verify", "--machine", "a100", "--driver", "470", "pytorch").code == 0
    run = mamba("-p", "env", "--dry-run", "--json", "pytorch")
    assert run.json["machine"]["nvidia_driver"] == "470" and "made for" in run.err
    assert "pytorch  2.5.1 " in (shown := mamba("-p", "env", "--dry-run", "--machine", "cpu", "pytorch").out)
    assert " -> 2." in shown


def test_another_variant_keeps_the_version_unless_it_is_upgraded(mamba, hardware):
    hardware(world.H100)
    assert mamba("-p", "env", "--no-verify", "pytorch").code == 0
    request = ["-p", "env", "--dry-run", "--json", "--on-cpu", "pytorch", "pytorch"]
    assert (mamba(*request).builds, mamba(*request, "-U").builds) == (["pytorch 2.13.0 cpu"], ["pytorch 2.14.1 cpu"])


def test_the_cpu_is_kept(mamba, hardware):
    hardware(world.H100)
    assert mamba("-p", "env", "--no-verify", "--on-cpu", "pytorch", "pytorch").code == 0
    assert mamba("-p", "env", "--dry-run", "--json", "pytorch").builds == ["pytorch 2.14.1 cpu"]

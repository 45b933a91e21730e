import sys
from importlib import import_module, metadata

import pytest

from smartinstall import UsageError
from smartinstall._system.own_environment import refuse_to_replace_loaded, with_loaded_libraries


def test_only_a_loaded_library_is_in_the_way(monkeypatch):
    import_module("psutil")  # which has a compiled module on every system
    assert metadata.version("packaging")
    assert with_loaded_libraries(["packaging", "psutil", "not-installed"]) == ["psutil"]
    for name in [name for name in sys.modules if name.startswith("psutil")]:
        monkeypatch.delitem(sys.modules, name)
    assert with_loaded_libraries(["psutil"]) == []


def test_only_windows_refuses_to_replace_a_loaded_library(monkeypatch):
    import_module("psutil")
    monkeypatch.setattr(sys, "platform", "linux")
    refuse_to_replace_loaded(["psutil"])
    monkeypatch.setattr(sys, "platform", "win32")
    refuse_to_replace_loaded(["packaging"])
    with pytest.raises(UsageError, match=r"cannot replace psutil .*\n.*as pipx does"):
        refuse_to_replace_loaded(["packaging", "psutil"])

"""The calls into the system that test_detect.py replaces. Windows is a stand-in here too."""

import ctypes
import sys
import sysconfig
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

from smartinstall._machine import pci, probes, system
from smartinstall._machine.model import Machine


def test_what_is_missing_reads_as_empty(tmp_path):
    absent = tmp_path / "absent"
    assert (probes.read(absent), probes.find(absent, "*"), probes.has_library(str(absent))) == ("", [], False)
    assert probes.run_probe(str(absent)).code == 127


def test_a_library_that_loads(monkeypatch):
    monkeypatch.setattr(ctypes, "CDLL", lambda name: object())
    assert probes.has_library("libcuda.so.1")


def test_the_registry_is_read_for_the_devices_that_are_present(monkeypatch):
    values = [("HardwareID", [r"PCI\VEN_10DE&DEV_2684&CC_030000"], 7), ("Service", "nvlddmkm", 1)]

    def list_devices(enumerator, buffer, size, flags):
        buffer[:13] = "closed\0card\0\0"

    def open_key(hive, path):
        if not path.endswith(r"Enum\card"):
            raise PermissionError
        return nullcontext(values)

    registry = SimpleNamespace(
        HKEY_LOCAL_MACHINE=0, OpenKey=open_key, QueryInfoKey=lambda key: (0, len(key)), EnumValue=list.__getitem__
    )
    windll = SimpleNamespace(cfgmgr32=SimpleNamespace(CM_Get_Device_ID_ListW=list_devices))
    monkeypatch.setitem(sys.modules, "winreg", registry)
    monkeypatch.setattr(ctypes, "windll", windll, raising=False)
    monkeypatch.setattr(pci, "sys", SimpleNamespace(platform="win32"))
    assert pci.read_windows_bus(Path()).cards == (pci.PciCard("nvidia", "2684", "nvlddmkm"),)


def test_a_free_threaded_python_on_windows(monkeypatch):
    version = SimpleNamespace(major=3, minor=14)
    python = SimpleNamespace(platform="win32", version="3.14.0 free-threading", version_info=version, maxsize=2**63 - 1)
    windll = SimpleNamespace(kernel32=SimpleNamespace(IsProcessorFeaturePresent=lambda code: code == 40))
    monkeypatch.setattr(system, "sys", python)
    monkeypatch.setattr(sysconfig, "get_platform", lambda: "win-amd64")
    monkeypatch.setattr(ctypes, "windll", windll, raising=False)
    assert system.running_interpreter(Path()) == ("x86_64", "3.14t", None, False)
    machine = system.with_windows_details(Machine(os="windows", arch="x86_64", python="3.14t"))
    assert machine.cpu_features == ("avx2", "fma")

"""Builds and machines as plain values, for the tests of pure functions."""

from packaging.version import Version

from smartinstall._catalog.build import Build
from smartinstall._catalog.family import BuildFacts
from smartinstall._machine.model import Gpu, Machine
from smartinstall._model.variant import Variant

from .repository import CATALOG


def build(variant, gpus="", *, package="torch", **facts):
    """A build of a package of the torch family. It has the given facts, and none from the catalog's rules."""
    return Build(
        family=CATALOG.families["torch"],
        package=package,
        name=package,
        version=Version(f"2.0+{variant}"),
        variant=Variant.parse(variant),
        facts=BuildFacts(gpus=tuple(gpus.split()), **facts),
    )


def nvidia(arch, **details):
    return Gpu(vendor="nvidia", name="Card", arch=arch, **details)


def amd(arch, **details):
    return Gpu(vendor="amd", name="Card", arch=arch, **details)


def computer(*gpus, driver=None, os="linux", python="3.12", **details):
    return Machine(os=os, arch="x86_64", python=python, gpus=gpus, nvidia_driver=driver, **details)


ARC = Gpu(vendor="intel", name="Arc A770", pci_id="56a0")
IRIS = Gpu(vendor="intel", name="Iris Xe", pci_id="9a49")
APPLE = Gpu(vendor="apple", name="Apple M2")

"""Google's TPUs, which a plan treats as GPUs of a further vendor."""

from dataclasses import replace

from . import probes
from .model import Gpu, Machine
from .pci import PciBus
from .tables import hardware_table

_VENDOR_ID = "0x1ae0"


def with_gpus(machine: Machine, bus: PciBus) -> Machine:
    """They are of no class of GPU, and are held by vfio, so the bus's list of cards leaves them out."""
    devices = probes.find(bus.root / "sys/bus/pci/devices", "*") if machine.os == "linux" else []
    ids = [
        probes.read(each / "device").removeprefix("0x")
        for each in devices
        if probes.read(each / "vendor") == _VENDOR_ID
    ]
    if not ids or bus.container_lacks("accel*", "vfio"):
        return machine
    names = hardware_table("google")["tpus"]["names"]
    tpus = [Gpu(vendor="google", name=names[pci_id], pci_id=pci_id) for pci_id in ids if pci_id in names]
    return replace(machine, gpus=(*machine.gpus, *tpus))

"""The one word that sums a machine up."""

from .._machine.model import Gpu, Machine, Target, cuda_level

_VENDOR_ORDER = ("nvidia", "amd", "intel", "apple")


def gpu_groups(machine: Machine) -> list[tuple[Gpu, ...]]:
    """The groups of GPUs that one build could serve, best first."""
    order = sorted({(gpu.integrated, _VENDOR_ORDER.index(gpu.vendor)) for gpu in machine.gpus})
    return [
        tuple(gpu for gpu in machine.gpus if (gpu.integrated, gpu.vendor) == (integrated, _VENDOR_ORDER[vendor]))
        for integrated, vendor in order
    ]


def machine_tag(target: Target) -> str:
    machine = target.machine
    if machine.os == "macos":
        return "osx-arm64" if machine.arch == "aarch64" else "osx-x86_64"
    if target.variant:
        return str(target.variant)
    return next(filter(None, (_newest_variant(gpus, machine) for gpus in gpu_groups(machine))), "cpu")


def _newest_variant(gpus: tuple[Gpu, ...], machine: Machine) -> str | None:
    """The newest of torch's variants, up to the driver's level, that serves the most of these GPUs."""
    # Imported here, so that `detect` starts fast on a machine with no GPU.
    from pathlib import Path

    from packaging.version import Version

    from .._model.variant import Variant
    from .._system.files import read_toml
    from .build import Build
    from .family import facts_from
    from .fit import hardware_incompatibility
    from .schema import read_family
    from .wheel_tags import platform_of

    folder = Path(__file__).parent
    torch = read_family(folder / "families" / "torch.toml", check_values=False)
    rules = torch.rules_of("torch", "torch", platform_of(machine), "pytorch")
    level = cuda_level(machine) or ()
    ranked = []
    for name, latest in read_toml(folder / "published.toml")["latest_release"].items():
        variant, version = Variant.parse(name), Version(latest)
        if variant and variant.vendor == gpus[0].vendor and (variant.kind != "cu" or level):
            facts = facts_from(rules, version, variant)
            build = Build(family=torch, package="torch", name="torch", version=version, variant=variant, facts=facts)
            served = sum(not hardware_incompatibility(build, gpu, machine) for gpu in gpus) if facts.gpus else 0
            above = variant.kind == "cu" and variant.version > level
            ranked.append((served, not above, tuple(-n if above else n for n in variant.version), name))
    served, *_, best = max(ranked, default=(0, False, (), ""))
    return str(best) if served else None

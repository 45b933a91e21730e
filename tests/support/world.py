"""A small slice of the real torch releases, and some machines to plan for."""

from .wheels import LINUX, MAC, WINDOWS, Wheel, cudnn, torch, torchvision

OLD = "5.0 6.0 7.0 7.5 8.0 8.6 9.0"
NEW = "7.5 8.0 8.6 9.0 10.0 12.0"
# torch, torchvision, the default index's variant on Linux, and the vendor's variants
RELEASES = [
    ("2.0.1", "0.15.2", "cu117", {"cpu": "", "cu117": "3.7 5.0 6.0 7.0 7.5 8.0 8.6", "cu118": f"3.7 {OLD}"}),
    (
        "2.7.1",
        "0.22.1",
        "cu126",
        {"cpu": "", "cu118": f"3.7 {OLD}", "cu126": OLD, "cu128": NEW, "rocm6.3": ""},
    ),
    ("2.14.0", "0.29.0", "cu130", {"cpu": "", "cu126": OLD, "cu130": NEW, "rocm7.2": "", "xpu": ""}),
    ("2.15.0", "0.29.2", "cu132", {"cpu": "", "cu132": NEW}),
]
TRITONS = {"rocm6.3": "pytorch-triton-rocm", "rocm7.2": "triton-rocm", "xpu": "triton-xpu"}


def libraries():
    """What the builds require."""
    return [
        *map(cudnn, (11, 12, 13)),
        Wheel("triton", "3.1.0", files={"triton/__init__.py": "MAKER = 'cuda'"}),
        *(Wheel("numpy", version) for version in ("1.23.5", "1.26.4", "2.2.6")),
    ]


def stock(index, linux=LINUX):
    """With another wheel tag for `linux`, Linux's builds have that one, and take the place of the system's own."""
    others = [tag for tag in (WINDOWS, MAC) if tag != linux]
    for release, vision, default, variants in RELEASES:
        pin = ">=2.14.0" if vision == "0.29.2" else f"=={release}"
        for variant, tag in [(default, linux), *(("cpu", other) for other in others)]:
            index.add(torch(release, variant, variants[variant], labelled=False, tag=tag, with_runtime=tag == linux))
            index.add(torchvision(vision, variant, pin, labelled=False, tag=tag))
        for variant, gpus in variants.items():
            for tag in [linux] if variant.startswith("rocm") or linux == WINDOWS else [linux, WINDOWS]:
                triton = [f"{TRITONS[variant]}==3.1.0"] if variant in TRITONS else []
                lead = torch(release, variant, gpus, tag=tag, requires=triton, with_runtime=tag == linux)
                index.add_vendor(variant, lead)
                index.add_vendor(variant, torchvision(vision, variant, pin, tag=tag))
    for variant, name in TRITONS.items():
        index.add_vendor(variant, Wheel(name, "3.1.0", files={"triton/__init__.py": f"MAKER = {variant!r}"}))
    index.add(
        *libraries(),
        Wheel("plain", "1.0"),
        Wheel("detector", "1.0", ["backbone[vision]"]),
        Wheel("backbone", "1.0", ["torch>=1.8", 'torchvision; extra == "vision"']),
        Wheel("engine", "1.0", ["torch==2.7.1"]),
        Wheel("engine", "2.0", ["torch==2.15.0"]),
    )


def machine(*gpus, driver=None, **changes):
    """A profile. Each GPU is a compute capability, a gfx name or a whole entry."""
    entries = [
        gpu
        if isinstance(gpu, dict)
        else {"vendor": "amd" if gpu.startswith("gfx") else "nvidia", "name": "Card", "arch": gpu}
        for gpu in gpus
    ]
    linux = {"libc": "glibc 2.35"} if changes.get("os", "linux") == "linux" else {}
    profile = {"format": 1, "os": "linux", "arch": "x86_64", "python": "3.12", **linux, "gpus": entries}
    return profile | ({"nvidia_driver": driver} if driver else {}) | changes


def mac(version, **changes):
    return machine(
        {"vendor": "apple", "name": "Apple M2"},
        **{"os": "macos", "arch": "aarch64", "os_version": version, **changes},
    )


CPU = machine()
PASCAL = machine("6.1", driver="580.95.05")
A100 = machine("8.0", driver="550.144.03")
H100 = machine("9.0", driver="580.178.04")
BLACKWELL = machine("12.0", driver="575.57.08")

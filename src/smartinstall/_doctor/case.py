"""What is known of the machine and the environment that a diagnosis is about."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from .._backends.wheels import WheelBackend
from .._catalog.build import Build
from .._catalog.family import Family
from .._catalog.fit import gpu_incompatibility
from .._environment.distributions import Distribution
from .._machine.model import Gpu, Machine
from .conda_records import CondaRecords
from .finding import Finding


@dataclass(frozen=True)
class Case:
    backend: WheelBackend

    @property
    def distributions(self) -> Mapping[str, Distribution]:
        return self.backend.installed.distributions

    @property
    def machine(self) -> Machine:
        return self.backend.target.machine

    @cached_property
    def builds(self) -> dict[str, Build]:
        """By package."""
        return {
            package: self._as_conda_built(build) if self.distributions[build.name].from_conda else build
            for package, build in self.backend.installed.builds.items()
        }

    def _as_conda_built(self, build: Build) -> Build:
        """The catalog's variants and GPU targets are the wheels'. torch alone states its own."""
        lead = build.family.packages[build.family.lead]
        variant = None if lead.module == "torch" else self.conda.variant(lead.module or lead.name)
        if variant is None:
            return build
        facts = replace(build.facts, gpus=("any",) if variant.vendor else (), toolkit="")
        return replace(build, variant=variant, facts=facts)

    @cached_property
    def families(self) -> dict[Family, list[Build]]:
        """The builds of each installed family, in the catalog's order, so with the lead first."""
        families = dict.fromkeys(build.family for build in self.builds.values())
        return {
            family: [self.builds[package] for package in family.packages if package in self.builds]
            for family in families
        }

    @cached_property
    def conda(self) -> CondaRecords:
        return CondaRecords(self.backend.environment.prefix)

    def driven(self, build: Build) -> list[Gpu]:
        return [gpu for gpu in self.machine.gpus if not gpu_incompatibility(build, gpu, self.machine)]

    def module(self, build: Build) -> str:
        """The name to import it by, which is where most of its code lies: paddle for paddlepaddle."""
        code = Counter(
            file.partition("/")[0] for file in self.backend.installed.file_stamps[build.name] if file.endswith(".py")
        )
        commonest = max(code, key=code.__getitem__, default=build.package.replace("-", "_"))
        return build.family.packages[build.package].module or commonest.removesuffix(".py")

    def is_condas(self, name: str) -> bool:
        """Whether pip would overwrite conda's files by replacing this distribution."""
        distribution, member = self.distributions.get(name), self.backend.context.catalog.member(name)
        module = (member.package.module if member else "") or name
        return distribution is not None and (distribution.installer == "conda" or bool(self.conda.of(module)))

    def command(self, package: str) -> str:
        """The command that gives a package its right build. It names no path, so it can be pasted."""
        build = self.builds.get(package)
        if not package:
            return "`smartinstall doctor --fix`"
        if build and self.is_condas(build.name):
            return f"`smartinstall --installer conda {package}`"
        return f"`smartinstall {package}`"

    def reinstall(self, cause: str, message: str, build: Build, requires: tuple[str, ...] = ()) -> Finding:
        """A finding that planning the build's family again will cure."""
        by_conda = self.is_condas(build.name)
        return Finding(
            cause=cause,
            message=message,
            reinstall_helps=True,
            fix=f"conda installed it, so pip must not replace it: run {self.command(build.package)}."
            if by_conda
            else "Run `smartinstall doctor --fix`.",
            family=build.family.name,
            repairable=not by_conda,
            requires=requires,
        )

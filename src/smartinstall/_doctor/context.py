"""The values that all of doctor shares: what it knows of an environment, and what it concludes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from .._catalog.build import Build
from .._catalog.catalog import Catalog
from .._catalog.family import Family
from .._catalog.fit import gpu_incompatibility
from .._environment.conda import ModuleRecords
from .._environment.distributions import Distribution, InstalledGraph
from .._environment.modules import main_module
from .._formats.request import Request
from .._jobs.job import Job
from .._jobs.loading import LoaderPlanner
from .._machine.model import Gpu, Machine, Target
from .._model.causes import Cause
from .._model.variant import CPU, Variant
from .._system.settings import Settings
from .advice import Advice


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One problem, with its cure. Only the first five fields are public: they are the keys in `doctor --json`."""

    cause: Cause
    message: str
    reinstall_helps: bool
    fix: str
    known: bool = True  # False for an error that doctor does not recognise

    family: str = ""  # the name of the family that has the problem; empty if the machine has it
    add_on: str = ""  # the package outside the families that has the problem, if any
    repairable: bool = False  # whether --fix can cure the problem by planning again
    requires: tuple[str, ...] = ()  # requirements that the repair must add to its plan
    damaged: tuple[str, ...] = ()  # distributions that the repair must install again
    needs_loader: bool = False  # whether nothing is wrong but that the environment's loader does not serve a package
    harmless: bool = False  # whether this is only a message that looks like an error
    cure_is_unknown: bool = False  # True if doctor cannot tell whether reinstalling helps

    def lines(self) -> Iterator[str]:
        heading = "Harmless" if self.harmless else "Problem"
        yield f"{heading} ({self.cause}): {self.message}"
        if self.cure_is_unknown:
            yield f"  Whether reinstalling helps is unknown. {self.fix}"
        elif self.reinstall_helps:
            yield f"  Reinstalling helps. {self.fix}"
        else:
            yield f"  Reinstalling does not help. {self.fix}"

    def to_dict(self) -> dict[str, Any]:
        return {
            "cause": self.cause.value,
            "message": self.message,
            "reinstall_helps": self.reinstall_helps,
            "fix": self.fix,
            "known": self.known,
        }


@dataclass(frozen=True, kw_only=True)
class Report:
    """What doctor concludes about an environment or a log."""

    findings: tuple[Finding, ...]  # the most important first
    notes: tuple[str, ...]  # what is worth knowing, though it is no failure
    tests: tuple[str, ...] = ()  # how the probes went
    machine: Machine

    @property
    def healthy(self) -> bool:
        """Whether the command would exit with 0."""
        return all(finding.harmless for finding in self.findings)


@dataclass(frozen=True)
class DoctorContext:
    """One environment on one machine, at one moment. After an installer has run, make a new context."""

    job: Job
    is_someone_elses: bool = False  # True if all that is known of the environment is a log and a machine's profile
    # The rest are set only after an install.
    scope: frozenset[str] | None = None  # the distributions that were asked for, and all that they require
    no_code_because: str = ""  # the part of the request, such as its hashes, that keeps packages' code from running
    request: Request | None = None  # the user's request, if advice may tell the user to repeat it

    @property
    def is_after_install(self) -> bool:
        return self.scope is not None

    def is_about(self, name: str) -> bool:
        """Whether a distribution is among those that are examined."""
        return self.scope is None or name in self.scope

    def covers(self, finding: Finding) -> bool:
        """Whether a finding is within the scope. A finding about the machine alone belongs to no install."""
        families = {build.family.name for build in self.builds.values() if self.is_about(build.name)}
        return self.is_about(finding.add_on) or finding.family in families

    @property
    def why_no_code(self) -> str:
        """What keeps packages from being loaded or imported; empty if nothing does."""
        return "--no-import-check" if self.settings.no_import_check else self.no_code_because

    @property
    def advice(self) -> Advice:
        return Advice(self.job, self.is_someone_elses)

    @property
    def catalog(self) -> Catalog:
        return self.job.context.catalog

    @property
    def settings(self) -> Settings:
        return self.job.context.settings

    @property
    def target(self) -> Target:
        return self.job.target

    @property
    def machine(self) -> Machine:
        return self.job.target.machine

    @property
    def gpu_tag(self) -> Variant | None:
        """The GPU variant that stands in for the hardware, as after `--machine cu126` or in a CUDA base image."""
        return None if self.target.variant == CPU else self.target.variant

    @property
    def distributions(self) -> Mapping[str, Distribution]:
        return self.job.installed.distributions

    @property
    def graph(self) -> InstalledGraph:
        return InstalledGraph(self.distributions, self.job.environment.markers)

    @property
    def runtime_libraries(self) -> list[Distribution]:
        """The installed wheels that only GPU builds need, such as cuDNN."""
        return [distribution for name, distribution in self.distributions.items() if self.catalog.is_runtime(name)]

    @cached_property
    def loader(self) -> LoaderPlanner:
        return LoaderPlanner(self.job)

    @cached_property
    def conda(self) -> ModuleRecords:
        return ModuleRecords(self.job.environment.prefix)

    @cached_property
    def builds(self) -> Mapping[str, Build]:
        """The installed builds, by package."""
        return {package: self._as_conda_built(build) for package, build in self.job.installed.builds.items()}

    def _as_conda_built(self, build: Build) -> Build:
        """Correct a build that conda installed: the catalog's variants and GPUs are true only of wheels."""
        lead = build.family.packages[build.family.lead]
        records_own_variant = lead.module and build.family.inspection
        if not self.distributions[build.name].from_conda or records_own_variant:
            return build
        variant = self.conda.variant(lead.module or lead.name)
        if variant is None:
            return build
        facts = replace(build.facts, gpus=("any",) if variant.vendor else (), toolkit="")
        return replace(build, variant=variant, facts=facts)

    @cached_property
    def families(self) -> Mapping[Family, list[Build]]:
        """The builds of each installed family. The lead comes first, if it is installed."""
        families = dict.fromkeys(build.family for build in self.builds.values())
        return {
            family: [self.builds[package] for package in family.packages if package in self.builds]
            for family in families
        }

    def is_meant_for_cpu(self, family: Family) -> bool:
        return family.name in self.job.context.families_on_cpu()

    def usable_gpus(self, build: Build) -> list[Gpu]:
        return [gpu for gpu in self.machine.gpus if not gpu_incompatibility(build, gpu, self.machine)]

    def import_name(self, build: Build) -> str:
        """The build's module, from the catalog or else from its files: paddle for paddlepaddle."""
        if module := build.family.packages[build.package].module:
            return module
        distribution = self.distributions.get(build.name)  # A build from conda may have no metadata of its name.
        return (distribution and main_module(distribution)) or build.package.replace("-", "_")

    def belongs_to_conda(self, name: str) -> bool:
        """Whether pip would overwrite conda's files by replacing this distribution."""
        if name not in self.distributions:
            return False
        member = self.catalog.member(name)
        module = member.package.module if member else ""
        return self.distributions[name].from_conda or self.conda.owner(module or name) is not None

    def install_command(self, package: str) -> str:
        """The command, between backticks, that gives a package its right build. With no package, `doctor --fix`."""
        if not package:
            return self.fix_command
        build = self.builds.get(package)
        if build and self.belongs_to_conda(build.name):
            return f"`{self.advice.smartinstall(package, installer='conda')}`"
        return f"`{self.advice.smartinstall(package)}`"

    @property
    def fix_command(self) -> str:
        return f"`{self.advice.smartinstall('doctor', '--fix')}`"

    def reinstall_finding(self, cause: Cause, message: str, build: Build) -> Finding:
        """A finding that is cured by planning the build's family again."""
        by_conda = self.belongs_to_conda(build.name)
        if by_conda:
            fix = f"conda installed it, so pip must not replace it: run {self.install_command(build.package)}."
        else:
            fix = f"Run {self.fix_command}."
        return Finding(
            cause=cause,
            message=message,
            reinstall_helps=True,
            fix=fix,
            family=build.family.name,
            repairable=not by_conda,
        )


def sentence(text: str) -> str:
    """The text with a capital letter and a full stop."""
    return f"{text[:1].upper()}{text[1:].rstrip('.')}."

"""The probe that runs a family's test computations, and the choice of the GPUs to run them on."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from .._builds.resolution import DeviceAssignment, Resolution
from .._catalog.build import Build
from .._catalog.fit import gpu_incompatibility
from .._machine.model import Gpu, Machine, Target, architecture_of, discrete_architectures
from .._model.text import listed
from .._model.variant import CPU
from .checks import check_environment
from .context import DoctorContext, Finding
from .probes import Outcome, Probe, ProbeResult, ProbeTask, Status
from .visibility import hiding_mask, masks_for


class ComputationProbe(Probe):
    """Shows that one family's builds compute on the devices that they are for."""

    activity = "Running a test computation"

    def __init__(
        self, builds: Sequence[Build], gpus: Sequence[Gpu] | None, here: Machine, doctor: DoctorContext
    ) -> None:
        """`builds` start with the lead. `gpus` is empty for the CPU, and None if the builds are for another machine."""
        super().__init__(builds[0].name, doctor)
        self._builds, self._lead, self._here = builds, builds[0], here
        self._is_for_elsewhere = gpus is None
        self._why_no_gpu = _why_out_of_reach(gpus or (), self._lead)
        self._gpus = () if self._why_no_gpu else gpus or ()

    def skipped(self, known: Sequence[Finding], unusable: Collection[str]) -> Outcome | None:
        """A test computation runs even where no other code may, and whatever the checks have found."""
        package = self._lead.package
        lacks_gpu = self._lead.facts.needs_gpu and not self._gpus
        if self._is_for_elsewhere:
            why = "the plan is for another machine"
        elif lacks_gpu:
            why = self._why_no_gpu or f"{package} needs a GPU that it can use"
        elif not self._lead.family.packages[package].smoke_test:
            return Outcome(self, Status.UNTESTED, f"the catalog has no test computation for {package}")
        else:
            return None
        command = self.doctor.advice.smartinstall("doctor", machine=None)
        statement = f"{why}. `{command}` tests {package} where it is to run"
        return Outcome(self, Status.UNTESTED, statement, unusable=self._names if lacks_gpu else ())

    def task(self) -> ProbeTask:
        gpus, here = self._gpus, self._here
        vendor = gpus[0].vendor if gpus else None
        backend = {None: "cpu", "apple": "metal"}.get(vendor, self._lead.variant.kind)
        unused = [gpu.arch or gpu.pci_id or gpu.name for gpu in here.gpus if gpu.vendor == vendor and gpu not in gpus]
        proofs = {build.package: build.family.packages[build.package].smoke_test for build in self._builds}
        variables = {"PYTHONIOENCODING": "utf-8", **masks_for(gpus, here, self.doctor)}
        return ProbeTask(
            function="compute",
            arguments={"backend": backend, "unused": unused, "proofs": proofs},
            timeout=self.doctor.settings.verify_timeout,
            variables=variables,
            keeps_stderr=True,  # A framework often gives the cause in a warning, long before it raises.
            writes_bytecode=True,  # uv compiles none, so every later probe would compile the framework again.
        )

    def fingerprint(self) -> object:
        return self._here, self._gpus

    def judge(self, result: ProbeResult, known: Sequence[Finding]) -> Outcome:
        packages = listed(build.package for build in self._builds)
        devices = Counter(answer["device"] for answer in result.answers)
        if result.error or not devices:
            result = replace(result, error=result.error or "it found no device to compute on")
            statement = f"{packages} failed the test computation: {result.error}"
            findings = self._explain(statement, result, known)
            return Outcome(self, Status.FAILED, statement, findings, unusable=self._names)
        if self._lead.facts.gpu_only and list(devices) == ["CPU"]:
            statement = f"{packages} imported, which is all that can be tested without a GPU"
        else:
            counted = (name if count == 1 else f"{count} x {name}" for name, count in devices.items())
            statement = f"{packages} computed on the {listed(counted)}"
        if self._why_no_gpu:
            statement += f" only, as {self._why_no_gpu}"
        return Outcome(self, Status.PASSED, statement)

    def _explain(self, statement: str, result: ProbeResult, known: Sequence[Finding]) -> list[Finding]:
        from .log_diagnosis import explain_computation  # imported late, so that a good install stays quick

        # After an install, the checks cover only the request, and trust the plan's choice of GPUs. The cause of a
        # failure may lie outside both.
        wider = check_environment(self.doctor).findings if self.doctor.is_after_install else ()
        return [*wider, *explain_computation(self._builds, statement, result, self.doctor, [*known, *wider])]

    @property
    def _names(self) -> list[str]:
        return [build.name for build in self._builds]


def _why_out_of_reach(gpus: Sequence[Gpu], lead: Build) -> str:
    if mask := hiding_mask(gpus, lead.family):
        return f"{mask} hides the GPU"
    # Depending on the image, Metal cannot allocate any memory there (actions/runner-images#9918).
    is_virtual_mac = any(gpu.vendor == "apple" and "(Virtual)" in gpu.name for gpu in gpus)
    return "a virtual Mac's GPU may not work" if is_virtual_mac else ""


def installed_computations(doctor: DoctorContext, here: Machine) -> list[ComputationProbe]:
    """A probe for each installed family, on all the GPUs of this machine that its lead can use."""
    return [
        ComputationProbe(builds, _usable_gpus(builds[0], here), here, doctor)
        for builds in doctor.families.values()
        if builds[0].is_lead
    ]


def planned_computations(
    resolutions: Sequence[Resolution], doctor: DoctorContext, here: Machine
) -> list[ComputationProbe]:
    """A probe for each family that an install has planned, on the devices that it was chosen for."""
    # pip's plan for an environment file may have a framework that conda has just installed. It is tested once.
    planned = {device.builds[0].family: (device, plan.target) for plan in resolutions for device in plan.devices}
    return [
        ComputationProbe(device.builds, _planned_gpus(device, target, here), here, doctor)
        for device, target in planned.values()
    ]


def _planned_gpus(device: DeviceAssignment, target: Target, here: Machine) -> tuple[Gpu, ...] | None:
    """None where the plan is for another machine, and no GPUs where the test is to run on the CPU."""
    if not target.declared:
        return None if target.variant and device.for_unseen_gpu else device.gpus
    if target.variant == CPU:
        return ()
    usable = _usable_gpus(device.builds[0], here)
    if target.variant:
        return usable or None
    named, present = discrete_architectures(target.machine), discrete_architectures(here)
    if named != present and not any(architecture_of(gpu) in named for gpu in usable):
        return None
    return None if device.gpus and not usable else usable


def _usable_gpus(lead: Build, here: Machine) -> tuple[Gpu, ...]:
    return tuple(gpu for gpu in here.gpus if not gpu_incompatibility(lead, gpu, here))

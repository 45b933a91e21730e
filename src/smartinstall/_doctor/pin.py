"""Whether the files that --pin left in an environment still work."""

from collections.abc import Iterator

from .._environment.pin import pin_damage
from .._model.causes import Cause
from .context import DoctorContext, Finding


def check_pin(doctor: DoctorContext) -> Iterator[Finding]:
    job, advice = doctor.job, doctor.advice
    if not job.environment_suits_target or job.installs_outside_environment:
        return
    if damage := pin_damage(job.environment.prefix):
        yield Finding(
            cause=Cause.BROKEN_PIN,
            message=f"This environment's pin is broken, which can stop every `pip install`: {damage}.",
            reinstall_helps=False,
            fix=f"Run `{advice.smartinstall('--pin')}` to write it anew, or `{advice.smartinstall('--no-pin')}`.",
        )

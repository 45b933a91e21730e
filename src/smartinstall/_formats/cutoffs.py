"""The times that uv's --exclude-newer and pip's --uploaded-prior-to mean."""

import re
from datetime import datetime, timedelta, timezone

from packaging.utils import canonicalize_name

from .._model.errors import UsageError
from .._model.releases import Cutoffs
from .options import InstallOptions

_AMOUNT = re.compile(r"([0-9]{1,6})\s*([wdhms])[a-z]*", re.I)
_DURATION = re.compile(rf"P?(?:[T, ]*{_AMOUNT.pattern})+(?: ago)?".replace("[a-z]*", "[a-z]*?"), re.I)
_UNITS = {"w": "weeks", "d": "days", "h": "hours", "m": "minutes", "s": "seconds"}


def read_cutoffs(options: InstallOptions) -> Cutoffs:
    for_all, by_package = "", {}
    for option in options:
        if option.name in ("--exclude-newer", "--uploaded-prior-to"):
            for_all = in_utc(option.value or "", option.name)
        elif option.name == "--exclude-newer-package":
            name, _, value = (option.value or "").partition("=")
            by_package[str(canonicalize_name(name))] = in_utc(value, option.name)
    return Cutoffs(for_all, by_package)


def in_utc(value: str, option: str) -> str:
    """Convert a time, a day or a span back from now to UTC.

    A value with no zone is local. uv includes the day that is named, while pip stops at its start.
    """
    if value.lower() == "false":
        return ""
    try:
        if _DURATION.fullmatch(value):
            span = timedelta(**{_UNITS[unit.lower()]: int(amount) for amount, unit in _AMOUNT.findall(value)})
            time = datetime.now(timezone.utc) - span
        else:
            time = datetime.fromisoformat(re.sub(r"\.[0-9]+", "", value.upper()).replace("Z", "+00:00"))
            if len(value) == len("2024-01-31") and option != "--uploaded-prior-to":
                time += timedelta(days=1)
        return time.astimezone(timezone.utc).replace(tzinfo=None).isoformat(timespec="seconds")
    except (ValueError, OverflowError, OSError):
        raise UsageError(f"{option} {value}: write a day or a time, as 2024-01-31 or 2024-01-31T12:00:00Z") from None

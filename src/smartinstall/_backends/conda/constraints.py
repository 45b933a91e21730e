"""pip's constraints, which limit the version of a package without asking for it. Pure."""

from collections.abc import Iterable
from dataclasses import replace

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from ..._catalog.conda import CondaCatalog
from ..._environment.conda import PackageRecord
from ..._formats.match_spec import MatchSpec


class Constraints:
    def __init__(self, specs: Iterable[MatchSpec], catalog: CondaCatalog) -> None:
        self._catalog = catalog
        self._by_name: dict[str, list[MatchSpec]] = {}
        for spec in specs:
            if spec.version:
                self._by_name.setdefault(self._key(spec.name), []).append(spec)

    def _key(self, name: str) -> str:
        """The same for pip's name of a package and for conda's."""
        family = self._catalog.family_of(name)
        known = family.source.package(name) if family else self._catalog.companion_name(name)
        return canonicalize_name(known or name)

    def applied_to(self, spec: MatchSpec) -> MatchSpec:
        for constraint in self._by_name.get(self._key(spec.name), ()):
            label = f"{spec.label} {constraint.label}".strip()  # `+cu118` still names a variant
            spec = replace(spec.within(constraint.version), label=label)
        return spec

    def pin_against(self, record: PackageRecord) -> MatchSpec | None:
        """A spec that rules out this package, if it breaks a constraint."""
        # conda's tzdata, zstd and graphviz are not pip's. The build string of a package for Python says `py`.
        if "py" not in record.build and record.name != "python" and not self._catalog.knows(record.name):
            return None
        pin = self.applied_to(MatchSpec(record.name))
        try:
            allowed = pin.allows(f"=={Version(record.version)}")
        except InvalidVersion:
            allowed = False  # the solver will judge
        return pin if pin.version and not allowed else None

"""The ever looser forms of a spec that the user wrote, and the line that takes its place in the end. Pure."""

import re
from fnmatch import fnmatchcase

from ..._catalog.conda import CondaCatalog
from ..._environment.conda import PackageRecord
from ..._formats.match_spec import MatchSpec, parse_match_spec
from ..._model.text import dotted, numbers
from . import legacy_pytorch

_ONE_RELEASE = re.compile(r"(?:==)?(\w[\w.!]*?)(\.?\*)?")
_FIRST_RELEASE = re.compile(r"[0-9]+(?:\.[0-9]+)*")


def is_lead(spec: MatchSpec, catalog: CondaCatalog) -> bool:
    """Whether it sets the version of a framework."""
    family = catalog.family_of(spec.name)
    return family is not None and family.source.package(spec.name) in (family.lead, *family.source.same_version)


def forms_of(spec: MatchSpec, catalog: CondaCatalog) -> list[MatchSpec]:
    """From the spec itself to its bare name."""
    if spec.url:
        return [spec]
    release, versions = written_release(spec), []
    if _ONE_RELEASE.fullmatch(spec.version):
        if len(release) > 2:
            versions.append(f"{dotted(release[:2])}.*")
        if release and (spec.name == "python" or is_lead(spec, catalog)):
            versions.append(f">={dotted(release[:2])}")
        elif len(release) > 1 and not catalog.family_of(spec.name):
            versions.append(f"{release[0]}.*")
    unbuilt = without_build(spec)
    return list(dict.fromkeys([spec, unbuilt, *(with_version(spec, each, catalog) for each in [*versions, ""])]))


def written_release(spec: MatchSpec) -> tuple[int, ...]:
    """The first release that it mentions."""
    found = _FIRST_RELEASE.search(spec.version)
    return numbers(found[0]) if found else ()


def without_build(spec: MatchSpec) -> MatchSpec:
    """An export's `zlib=1.2.11=h7b6447c_3` becomes `zlib=1.2.11`."""
    unbuilt = spec.without_build()
    exact = _ONE_RELEASE.fullmatch(spec.version)
    if not spec.build or not exact:
        return spec if unbuilt.other_keys == spec.other_keys and not spec.build else unbuilt
    return _spelt(unbuilt, "=", exact[1])


def with_version(spec: MatchSpec, version: str, catalog: CondaCatalog) -> MatchSpec:
    """With no build string, and without a channel that has stopped getting releases."""
    family = catalog.family_of(spec.name)
    is_retired = family is not None and legacy_pytorch.is_legacy(family.source.legacy, spec.channel)
    return spec.without_build().changed(version=version, channel="" if is_retired else spec.channel)


def _spelt(spec: MatchSpec, operator: str, version: str) -> MatchSpec:
    """As people write it: `numpy=1.26`."""
    if spec.other_keys:
        return spec.changed(version=f"{version}.*")
    return parse_match_spec(f"{spec.changed(version='')}{operator}{version}", spec.origin)


def is_met_by(spec: MatchSpec, record: PackageRecord) -> bool:
    if spec.other_keys or not fnmatchcase(record.build, spec.build or "*"):
        return False
    one = _ONE_RELEASE.fullmatch(spec.version)
    if one and record.version == one[1]:
        return True
    if one and one[2]:
        return record.version.startswith(f"{one[1]}.")
    # Beyond plain numbers, conda orders versions in its own way.
    is_plain = _FIRST_RELEASE.fullmatch(record.version) and not re.search(r"[a-z()^]", spec.version)
    return not spec.version or bool(is_plain and spec.allows(f"=={record.version}"))


def pinned_to(record: PackageRecord, spec: MatchSpec, catalog: CondaCatalog) -> MatchSpec:
    """The least change to `spec` that allows this package. A new version is as exact as the old one was."""
    for form in (spec, without_build(spec)):
        if is_met_by(form, record):
            return form
    one = _ONE_RELEASE.fullmatch(spec.version)
    places = max(one[1].count(".") + 1, 2) if one else 2
    version = ".".join(record.version.split(".")[:places])
    operator = "==" if spec.version.startswith("==") and version == record.version else "="
    return _spelt(with_version(spec, "", catalog), operator, version)


def ceilings(written: tuple[int, ...], found: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Upper limits that would give a release after `written` and before `found`, lowest first."""
    if not written or len(found) < 2 or found < written or found[0] - written[0] > 9:  # a year is no major version
        return []
    first_minor = written[1] if len(written) > 1 and written[0] == found[0] else 0
    majors = [(major,) for major in range(written[0] + 1, found[0] + 1)]
    return [*majors, *((found[0], minor) for minor in range(first_minor + 1, found[1] + 1))]

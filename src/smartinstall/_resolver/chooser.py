"""Choose a family's builds together, best first, for whatever is required of its packages."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from urllib.parse import unquote

from packaging.version import Version

from .._catalog.build import Build, Obstacle
from .._catalog.fit import pairing_obstacle, system_obstacle
from .._catalog.model import Family, Offer, within
from .._hardware.variant import CPU
from .._index.pages import Link
from .._index.releases import parse_version, python_allowed
from .._index.settings import as_url
from .._metadata import Metadata, active
from .aim import IDLE, ON_CPU, Aim, choose_aim
from .need import Need, contradictory, names_prerelease, without_labels
from .problem import Problem
from .shelf import Pick, Shelf
from .wishes import Wish

Needs = Mapping[str, Sequence[Need]]  # by package


@dataclass(frozen=True, kw_only=True)
class Terms:
    """How much one attempt at resolving may give up."""

    strict: bool = True  # drive every GPU that can be driven, and compile nothing
    keep_named: bool = True  # a right installed build stays even if the user named it
    cuda_major: int | None = None


@dataclass(frozen=True, kw_only=True)
class Selection:
    picks: tuple[Pick, ...]  # the lead's first
    to_compile: tuple[str, ...] = ()
    needs: Needs = field(compare=False)  # all that it was chosen for
    chooser: "Chooser" = field(compare=False, repr=False)

    @property
    def lead(self) -> Build:
        return self.picks[0].build

    def pick(self, package: str) -> Pick | None:
        return next((pick for pick in self.picks if pick.build.package == package), None)

    def extras(self, package: str) -> frozenset[str]:
        pick = self.pick(package)
        return frozenset(pick.build.extras if pick else ()).union(
            *(need.extras for need in self.needs.get(package, ()))
        )


class Chooser:
    """For one family, and for the distributions in `names` if other packages insist on those."""

    def __init__(
        self,
        problem: Problem,
        shelf: Shelf,
        family: Family,
        wish: Wish,
        names: frozenset[str],
        aim: Aim | None = None,
    ) -> None:
        self.problem, self.shelf, self.family, self.wish, self.names = problem, shelf, family, wish, names
        self._aim = aim
        self._offers: dict[tuple[str, object], tuple[Offer, ...]] = {}

    @cached_property
    def aim(self) -> Aim:
        return self._aim or choose_aim(self.problem, self.family, self.wish, self.every_build)

    def offers(self, package: str, lead: Build | None = None) -> tuple[Offer, ...]:
        """Those that could matter on this machine."""
        if (package, lead and lead.origin) not in self._offers:
            self._offers[package, lead and lead.origin] = self._relevant_offers(package, lead)
        return self._offers[package, lead and lead.origin]

    def _relevant_offers(self, package: str, lead: Build | None) -> tuple[Offer, ...]:
        offers = self.shelf.offers(self.family, package)
        offers = tuple(
            offer for offer in offers if not offer.with_lead or (lead and lead.origin == offer.vendor)
        )
        offers = tuple(
            offer for offer in offers if not offer.on_request or self.wish.extras >= set(offer.extras)
        )
        if not any(variant.vendor for variant in self.wish.variants):
            toolkit = Version(self.problem.target.machine.cuda_toolkit or "0")
            offers = tuple(offer for offer in offers if within(toolkit, offer.for_toolkit))
        if self.names and package == self.family.lead:
            return tuple(offer for offer in offers if (offer.distribution or package) in self.names)
        target, installed = self.problem.target, self.problem.installed_builds.get(self.family.lead)
        variants = [*self.wish.variants, *filter(None, [target.tag, installed and installed.build.variant])]
        vendors = {
            None,
            *(gpu.vendor for gpu in target.machine.gpus),
            *(variant.vendor for variant in variants),
        }
        return tuple(offer for offer in offers if (offer.stated_variant or CPU).vendor in vendors)

    def every_build(self) -> Iterator[Build]:
        package, offers = self.family.packages[self.family.lead], self.offers(self.family.lead)
        for release in self.shelf.releases(self.family, package.name, offers):
            if within(release, package.versions) and not release.is_prerelease:
                yield from (
                    pick.build
                    for pick in self.shelf.picks(self.family, package.name, offers, release, any_python=True)
                )

    def installed(self, package: str) -> Pick | None:
        found = self.problem.installed_builds.get(package)
        if found is None or found.build.name in self.problem.damaged:
            return None
        return Pick(build=found.build, distribution=found.distribution)

    def is_right(self, pick: Pick) -> bool:
        """Whether no build of any version would serve the machine better."""
        build, written = pick.build, self.wish.variants
        meant = not written or any(map(build.variant.agrees_with, written))
        return meant and self.aim.tier(build) >= self.aim.top and not system_obstacle(build, self.aim.machine)

    def kept(self, terms: Terms) -> Pick | None:
        """The installed lead, if nothing may replace it."""
        pick = self.installed(self.family.lead)
        if pick and pick.distribution and pick.distribution.installer == "conda":
            return pick
        named = self.family.lead in self.wish.named
        if (
            not pick
            or self.problem.upgrade
            or (named and not terms.keep_named)
            or self.family.lead in self.wish.files
        ):
            return None
        return pick if self.is_right(pick) else None

    def companions(self, needs: Needs) -> list[str]:
        """Those that are required, and the installed ones, which follow their lead."""
        wanted = [name for name, own in needs.items() if any(not need.limit_only for need in own)]
        installed = [name for name in self.family.packages if name in self.problem.installed_builds]
        return [name for name in dict.fromkeys([*wanted, *installed]) if name != self.family.lead]

    def selections(self, needs: Needs, terms: Terms) -> Iterator[Selection]:
        if self.family.lead not in self.problem.installed_builds or self.problem.upgrade:
            for package in (self.family.lead, *self.companions(needs)):
                self.shelf.look_ahead(self.family, package, self.offers(package))
        for lead in self._leads(needs, terms):
            yield from self.completions(lead, needs, terms)

    def completions(self, lead: Pick, needs: Needs, terms: Terms) -> Iterator[Selection]:
        for picks, to_compile in self._completed(
            (lead,), (), [*self.companions(needs), self.family.lead], needs, terms
        ):
            yield Selection(picks=picks, to_compile=to_compile, needs=needs, chooser=self)

    def _leads(self, needs: Needs, terms: Terms) -> Iterator[Pick]:
        aim, package = self.aim, self.family.lead
        own = needs.get(package, ())
        if kept := self.kept(terms):
            if not self.obstacle(kept, own, terms):
                yield kept
            return
        installed = None if self.problem.upgrade or package in self.wish.files else self.installed(package)
        installed = installed if installed and not self.obstacle(installed, own, terms) else None
        if installed and self.is_right(installed):
            yield installed
            installed = None
        others_names = {need.name for need in own if need.parent}

        def order(pick: Pick) -> tuple[object, ...]:
            unasked = self.wish.extras and not self.wish.extras >= set(pick.build.extras)
            return (
                *aim.closeness(pick.build),
                bool(unasked),
                pick.build.name not in others_names,
                *self._source_order(pick),
            )

        def fitting() -> Iterator[Pick]:
            for release in self.releases(package, own):
                picks = self.picks(package, release)
                yield from sorted((pick for pick in picks if not self.obstacle(pick, own, terms)), key=order)

        def as_written(pick: Pick) -> bool:
            written = any(map(pick.build.variant.agrees_with, self.wish.variants))
            return written and aim.tier(pick.build) >= (1 if aim.top else ON_CPU)

        if self.wish.variants:
            yield from filter(as_written, fitting())
        lower = [installed] if installed else []
        for pick in fitting():
            if not as_written(pick):
                if aim.tier(pick.build) >= aim.top:
                    yield pick
                else:
                    lower.append(pick)
        yield from sorted(lower, key=lambda pick: -aim.tier(pick.build))

    def _source_order(self, pick: Pick) -> tuple[bool, bool]:
        """The vendor's labelled file, then the default index's, then the vendor's unlabelled one."""
        return not pick.build.version.local, bool(pick.vendor) != bool(pick.build.version.local)

    def releases(self, package: str, needs: Sequence[Need], lead: Build | None = None) -> list[Version]:
        """The releases that the needs allow, newest first."""
        if entry := self.wish.files.get(package):
            return [Version(version.public)] if (version := _version_in(entry.location or "")) else []
        loose = [replace(need, specifier=without_labels(need.specifier)) for need in needs if need.specifier]
        prereleases = self.problem.prereleases or names_prerelease(needs)
        allowed = [
            release
            for release in self.shelf.releases(self.family, package, self.offers(package, lead), lead)
            if (prereleases or not release.is_prerelease) and all(need.allows(release) for need in loose)
        ]
        current = [release for release in allowed if within(release, self.family.packages[package].versions)]
        return current or (allowed if loose else [])

    def picks(self, package: str, release: Version, lead: Build | None = None) -> list[Pick]:
        entry = self.wish.files.get(package)
        if entry is None:
            return list(self.shelf.picks(self.family, package, self.offers(package, lead), release, lead))
        url, _, fragment = as_url(entry.location or "").partition("#")
        link = Link(url, _filename(url), fragment.partition("sha256=")[2][:64])
        version = _version_in(url)
        pick = self.shelf.given(self.family, package, link, version, lead) if version else None
        return [pick] if pick else []

    def obstacle(
        self, pick: Pick, needs: Sequence[Need], terms: Terms, lead: Build | None = None
    ) -> Obstacle | None:
        """Why one build is out, leaving aside what it requires."""
        build, aim = pick.build, self.aim
        if need := next((need for need in needs if not need.allows(build.version)), None):
            return Obstacle("request", f"is ruled out by {need}")
        if pick.link and pick.link.yanked and not any(need.is_exact for need in needs):
            return Obstacle("request", "was yanked")
        hashes = self.wish.hashes.get(build.package)
        if hashes and pick.link and pick.link.sha256 and pick.link.sha256 not in hashes:
            return Obstacle("request", "is not among the lock file's hashes")
        if found := system_obstacle(build, aim.machine):
            return found
        if terms.cuda_major and build.shared_cuda_major not in (None, terms.cuda_major):
            return Obstacle(
                "family-mismatch",
                f"is for CUDA {build.variant.cuda_major}, and the rest is on CUDA {terms.cuda_major}",
            )
        if lead:
            pinned = pick.distribution or any(need.parent and need.is_exact for need in needs)
            if build.facts.pairs == "major-if-pinned" and not pinned:
                build = replace(build, facts=replace(build.facts, pairs="variant"))
            own_code = aim.driven(lead) if build.variant.vendor and build.facts.gpus else ()
            return pairing_obstacle(build, lead) or next(
                filter(None, (aim.obstacle(build, gpu) for gpu in own_code)), None
            )
        tier = aim.tier(build)
        insisted = build.name in self.names and build.name != build.package
        if tier < aim.floor(terms.strict) or (tier == IDLE and build.facts.needs_gpu and not insisted):
            return aim.shortfall(build)
        return None

    def _completed(
        self,
        picks: tuple[Pick, ...],
        to_compile: tuple[str, ...],
        pending: list[str],
        needs: Needs,
        terms: Terms,
    ) -> Iterator[tuple[tuple[Pick, ...], tuple[str, ...]]]:
        """Add a build of each pending package. The lead comes last, as its metadata is the dearest."""
        if not pending:
            yield picks, to_compile
            return
        package, lead = pending[0], picks[0]
        found = False
        for pick in (
            [lead] if package == self.family.lead else self.fitting_companions(package, lead, needs, terms)
        ):
            chosen = picks if pick is lead else (*picks, pick)
            if not self.clash(pick, chosen, needs):
                inner = self._inner_needs(pick, self.shelf.metadata(pick), needs)
                known = {*pending, *to_compile, *(other.build.package for other in chosen)}
                more = list(dict.fromkeys(name for name, _ in inner if name not in known))
                grown = {
                    name: [*needs.get(name, ()), *(need for key, need in inner if key == name)]
                    for name in {*needs, *dict(inner)}
                }
                found = True
                yield from self._completed(chosen, to_compile, [*more, *pending[1:]], grown, terms)
        if not found and not terms.strict and self.may_compile(package, needs):
            yield from self._completed(picks, (*to_compile, package), pending[1:], needs, terms)

    def may_compile(self, package: str, needs: Needs) -> bool:
        """Only where no lead has a wheel to go with it: stepping the lead back is better than a compile."""
        if not self.family.packages[package].compiles or package in self.wish.files:
            return False
        pair = {name: needs.get(name, ()) for name in (self.family.lead, package)}
        terms = Terms(strict=False, keep_named=False)
        return self.shelf.indexes.client.memo.get(
            (self, package, tuple(map(tuple, pair.values()))),
            lambda: (
                not any(
                    not self.clash(pick, (lead, pick), pair)
                    for lead in self._leads(pair, terms)
                    if self.aim.tier(lead.build) >= self.aim.top
                    for pick in self.fitting_companions(package, lead, pair, terms)
                )
            ),
        )

    def fitting_companions(self, package: str, lead: Pick, needs: Needs, terms: Terms) -> Iterator[Pick]:
        own = needs.get(package, ())
        installed = None if package in self.wish.files else self.installed(package)
        installed = installed if installed and not self.obstacle(installed, own, terms, lead.build) else None
        stays = not (self.problem.upgrade and package in self.wish.named)
        if installed and stays:
            yield installed
        if installed and installed.distribution and installed.distribution.installer == "conda":
            return
        for release in self.releases(package, own, lead.build):
            picks = [
                pick
                for pick in self.picks(package, release, lead.build)
                if not self.obstacle(pick, own, terms, lead.build)
            ]
            yield from sorted(
                picks, key=lambda pick: (pick.build.variant != lead.build.variant, self._source_order(pick))
            )
        if installed and not stays:
            yield installed

    def clash(self, pick: Pick, chosen: Iterable[Pick], needs: Needs) -> Obstacle | None:
        """Why a build's own requirements rule it out beside the others."""
        builds = {other.build.package: other.build for other in chosen}
        # The snapshot's copy rules out most wrong releases with no request.
        for read in (self.shelf.recorded_metadata, self.shelf.metadata):
            metadata = read(pick)
            for package, need in self._inner_needs(pick, metadata, needs):
                if (package in builds and not need.allows(builds[package].version)) or contradictory(
                    [need, *needs.get(package, ())]
                ):
                    return Obstacle("family-mismatch", f"requires {need.name}{need.specifier}")
        if not python_allowed(metadata.requires_python, self.shelf.markers["python_full_version"]):
            return Obstacle("no-wheel-for-platform", f"requires Python {metadata.requires_python}")
        if pick.link and metadata.name and not set(pick.build.extras) <= set(metadata.extras):
            return Obstacle("request", f"has no extra called {pick.build.extras[0]}")
        return None

    def requirements(self, pick: Pick, metadata: Metadata, extras: Iterable[str]) -> list[Need]:
        """What the build declares, and what the catalog knows it to need."""
        build, markers = pick.build, self.shelf.markers
        parent, supplier = f"{build.name} {build.version}", (pick.vendor, build.variant)
        declared = [
            Need.of(need, parent, supplier=supplier) for need in active(metadata.requires, markers, extras)
        ]
        added = [
            Need.of(need, parent, build.facts.reason or f"{parent} needs it")
            for need in active(build.facts.requires, markers)
        ]
        offered = active(pick.offer.adds if pick.offer else (), markers)
        return declared + added + [Need.of(need, parent, f"{build} loads it") for need in offered]

    def _inner_needs(self, pick: Pick, metadata: Metadata, needs: Needs) -> list[tuple[str, Need]]:
        extras = set(pick.build.extras).union(*(need.extras for need in needs.get(pick.build.package, ())))
        return [
            (need.name, need)
            for need in self.requirements(pick, metadata, extras)
            if need.name in self.family.packages
        ]


def _filename(url: str) -> str:
    return unquote(url.partition("#")[0].partition("?")[0].replace("\\", "/").rpartition("/")[2])


def _version_in(url: str) -> Version | None:
    parts = _filename(url).split("-")
    return parse_version(parts[1]) if len(parts) in (5, 6) else None

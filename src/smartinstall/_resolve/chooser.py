"""Choose a family's builds together, best first, for whatever is required of its packages."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain, count, islice

from packaging.version import Version

from .._catalog.build import Build, Incompatibility
from .._catalog.fit import pairing_incompatibility, system_incompatibility
from .._model.metadata import Metadata
from .._model.releases import python_allowed
from .._model.variant import Variant
from .aim import IDLE, ON_CPU, Aim, choose_aim
from .need import Need, contradictory
from .shelf import Pick
from .stock import Stock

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
    needs: Needs = field(compare=False)  # what it was chosen for
    chooser: "Chooser" = field(compare=False, repr=False)

    @property
    def lead(self) -> Build:
        return self.picks[0].build

    def pick(self, package: str) -> Pick | None:
        return next((pick for pick in self.picks if pick.build.package == package), None)

    def extras(self, pick: Pick) -> frozenset[str]:
        return _extras(pick, self.needs)

    def outer_needs(self) -> list[Need]:
        """What its builds need from outside the family."""
        shelf, family = self.chooser.shelf, self.chooser.family
        picks = () if self.chooser.problem.no_deps else self.picks
        needs = (need for pick in picks for need in shelf.needs(pick, self.extras(pick)))
        return [need for need in needs if need.name not in family.packages]


class _Replay:
    """Selections that are worked out once, and only as far as anyone looks."""

    def __init__(self, source: Iterator[Selection]) -> None:
        self._source = source
        self._found: list[Selection] = []

    def __iter__(self) -> Iterator[Selection]:
        for place in count():
            if place == len(self._found):
                self._found += islice(self._source, 1)
            if place == len(self._found):
                return
            yield self._found[place]


def _extras(pick: Pick, needs: Needs) -> frozenset[str]:
    return frozenset(pick.build.extras).union(*(need.extras for need in needs.get(pick.build.package, ())))


def _source_order(pick: Pick) -> int:
    """The vendor's labelled file, then the default indexes', then the vendor's unlabelled one."""
    if Variant.mentioned_in(pick.build.version.local or ""):
        return 0 if pick.vendor else 1
    return 3 if pick.vendor else 2


@dataclass(frozen=True, eq=False)
class Chooser(Stock):
    can_be_met: Callable[[Need], bool]  # for a name that only a vendor has
    given_aim: Aim | None = None  # for asking "what if"

    @cached_property
    def aim(self) -> Aim:
        return self.given_aim or choose_aim(self.problem, self.family, self.wish, self.every_build)

    def selections(self, needs: Needs, terms: Terms) -> Iterator[Selection]:
        """Best first. The resolver asks again at every step, and most needs repeat one another."""
        distinct = {name: list({need.demand: need for need in own}.values()) for name, own in needs.items()}
        key = self, terms, frozenset(need.demand for own in distinct.values() for need in own)
        found = self.shelf.indexes.client.memo.get(key, lambda: _Replay(self._selections(distinct, terms)))
        return (replace(selection, needs=needs) for selection in found)

    def _selections(self, needs: Needs, terms: Terms) -> Iterator[Selection]:
        for lead in self._leads(needs.get(self.family.lead, ()), terms):
            if lead.link and lead.link.has_metadata:
                self.shelf.indexes.client.memo.ahead(lead, partial(self.shelf.metadata, lead))
            yield from self.completions(lead, needs, terms)

    # The lead

    def kept(self, terms: Terms) -> Pick | None:
        """The installed lead, if nothing may replace it."""
        package = self.family.lead
        pick = self.installed(package)
        if pick is None or pick.from_conda:
            return pick
        free = self._is_replaceable or (package in self.wish.named and not terms.keep_named)
        return pick if not free and self._is_right(pick.build) else None

    @property
    def _is_replaceable(self) -> bool:
        return self.problem.upgrade or self.family.lead in self.wish.files

    def _is_right(self, build: Build) -> bool:
        """Whether no build of any version would serve the machine better."""
        meant = not self.wish.variants or self.is_written(build)
        return meant and self.aim.tier(build) >= self.aim.top and not system_incompatibility(build, self.aim.machine)

    def is_written(self, build: Build) -> bool:
        return any(map(build.variant.agrees_with, self.wish.variants))

    def _leads(self, needs: Sequence[Need], terms: Terms) -> Iterator[Pick]:
        """Best first. Wheels are read only as far down the list as the resolver goes."""
        kept = self.kept(terms)
        seen = set()
        for pick in [kept] if kept else self._in_order(needs, terms):
            if pick not in seen and not self.incompatibility(pick, needs, terms):
                seen.add(pick)
                yield pick

    def _in_order(self, needs: Sequence[Need], terms: Terms) -> Iterator[Pick]:
        aim, package = self.aim, self.family.lead
        free = self._is_replaceable
        installed = [pick] if not free and (pick := self.installed(package)) else []
        yield from (pick for pick in installed if self._is_right(pick.build))
        releases = self.releases(package, needs)
        present = None if free else self.problem.installed_builds.get(package)
        if present and (package not in self.wish.named or not installed):
            # Nobody asked for another version, so a wrong or damaged build is replaced within its own.
            releases.sort(key=lambda release: release != present.build.release)

        def newest_first() -> Iterator[Pick]:
            return chain.from_iterable(self._ranked(release, needs) for release in releases)

        if self.wish.variants:
            written = (pick for pick in newest_first() if self.is_written(pick.build))
            yield from (pick for pick in written if aim.tier(pick.build) >= (1 if aim.top else ON_CPU))
        yield from (pick for pick in newest_first() if aim.tier(pick.build) >= aim.top)
        if aim.floor(terms.strict) < aim.top:
            yield from sorted([*installed, *newest_first()], key=lambda pick: -aim.tier(pick.build))

    def _ranked(self, release: Version, needs: Sequence[Need]) -> list[Pick]:
        required_names = {need.name for need in needs if need.parent}

        def rank(pick: Pick) -> tuple[object, ...]:
            build = pick.build
            other_extras = bool(self.wish.extras) and not self.wish.extras >= set(build.extras)
            return self.aim.closeness(build), other_extras, build.name not in required_names, _source_order(pick)

        return sorted(self.picks(self.family.lead, release), key=rank)

    # One build

    def incompatibility(
        self, pick: Pick, needs: Sequence[Need], terms: Terms, lead: Build | None = None
    ) -> Incompatibility | None:
        """Why a lead, or a companion of `lead`, is out, leaving aside what it requires."""
        build, major = pick.build, pick.build.shared_cuda_major
        if need := next((need for need in needs if not need.allows(build.version)), None):
            return Incompatibility("request", f"is ruled out by {need}")
        if pick.link and pick.link.yanked and not any(need.is_exact for need in needs):
            return Incompatibility("request", "was yanked")
        hashes = self.wish.hashes.get(build.package)
        if hashes and pick.link and pick.link.sha256 and pick.link.sha256 not in hashes:
            return Incompatibility("request", "is not among the lock file's hashes")
        if found := system_incompatibility(build, self.aim.machine):
            return found
        if major and terms.cuda_major not in (None, major):
            return Incompatibility(
                "family-mismatch", f"is for CUDA {major}, and the rest is on CUDA {terms.cuda_major}"
            )
        if lead:
            return self._beside(lead, pick, needs)
        tier = self.aim.tier(build)
        insisted_on = build.name in self.names and build.name != build.package
        useless = tier == IDLE and build.facts.needs_gpu and not insisted_on
        return self.aim.shortfall(build) if useless or tier < self.aim.floor(terms.strict) else None

    def _beside(self, lead: Build, pick: Pick, needs: Sequence[Need]) -> Incompatibility | None:
        build = pick.build
        pinned = pick.distribution or any(need.parent and need.is_exact for need in needs)
        if build.facts.pairs == "major-if-pinned" and not pinned:
            build = replace(build, facts=replace(build.facts, pairs="variant"))
        if found := pairing_incompatibility(build, lead):
            return found
        gpus = self.aim.driven(lead) if build.variant.vendor else ()
        return next(filter(None, (self.aim.incompatibility(build, gpu) for gpu in gpus)), None)

    def clash(self, pick: Pick, chosen: Iterable[Pick], needs: Needs) -> Incompatibility | None:
        """Why a build's own requirements rule it out beside the others."""
        versions = {other.build.package: other.build.version for other in chosen}
        # The snapshot's copy rules out most wrong releases with no request.
        for read in (self.shelf.recorded_metadata, self.shelf.metadata):
            metadata = read(pick)
            for need in self._inner_needs(pick, metadata, needs):
                unmet = need.name in versions and not need.allows(versions[need.name])
                if unmet or contradictory([need, *needs.get(need.name, ())]):
                    return Incompatibility("family-mismatch", f"requires {need.name}{need.specifier}")
        for need in self.shelf.needs(pick, _extras(pick, needs)):
            if self.problem.catalog.vendor_of(need.name, pick.vendor) and not self.can_be_met(need):
                return Incompatibility("family-mismatch", f"requires {need.name}{need.specifier}, which was not found")
        if metadata == Metadata() and pick.link and pick.build.package != self.family.lead and not pick.is_paired:
            return Incompatibility("request", f"cannot be read, so nothing says which {self.family.lead} it needs")
        if not python_allowed(metadata.requires_python, self.shelf.markers["python_full_version"]):
            return Incompatibility("no-wheel-for-platform", f"requires Python {metadata.requires_python}")
        if pick.link and metadata.name and not set(pick.build.extras) <= set(metadata.extras):
            return Incompatibility("request", f"has no extra called {pick.build.extras[0]}")
        return None

    def _inner_needs(self, pick: Pick, metadata: Metadata, needs: Needs) -> list[Need]:
        every = pick.needs(metadata, self.shelf.markers, _extras(pick, needs))
        return [need for need in every if need.name in self.family.packages]

    # The companions

    def companions(self, needs: Needs) -> list[str]:
        """Those that are required, and the installed ones, which follow their lead."""
        wanted = [name for name, own in needs.items() if any(not need.limit_only for need in own)]
        installed = [name for name in self.family.packages if name in self.problem.installed_builds]
        return [name for name in dict.fromkeys([*wanted, *installed]) if name != self.family.lead]

    def completions(self, lead: Pick, needs: Needs, terms: Terms) -> Iterator[Selection]:
        # The lead's own requirements come last, as its metadata is the dearest to read.
        pending = [*self.companions(needs), self.family.lead]
        return self._completed(Selection(picks=(lead,), needs=needs, chooser=self), pending, needs, terms)

    def _completed(self, so_far: Selection, pending: list[str], needs: Needs, terms: Terms) -> Iterator[Selection]:
        """Add a build of each pending package. `needs` grows by what each build requires of the others."""
        if not pending:
            yield so_far
            return
        (package, *rest), lead = pending, so_far.picks[0]
        found = False
        for pick in [lead] if package == self.family.lead else self.fitting_companions(package, lead, needs, terms):
            picks = so_far.picks if pick is lead else (*so_far.picks, pick)
            if self.clash(pick, picks, needs):
                continue
            found = True
            grown = dict(needs)
            more: list[str] = []
            for need in self._inner_needs(pick, self.shelf.metadata(pick), needs):
                grown[need.name] = [*grown.get(need.name, ()), need]
                if need.name not in (*pending, *more, *so_far.to_compile) and not so_far.pick(need.name):
                    more.append(need.name)
            yield from self._completed(replace(so_far, picks=picks), [*more, *rest], grown, terms)
        if not found and not terms.strict and package != self.family.lead and self._must_compile(package, so_far.needs):
            yield from self._completed(replace(so_far, to_compile=(*so_far.to_compile, package)), rest, needs, terms)

    def fitting_companions(self, package: str, lead: Pick, needs: Needs, terms: Terms) -> Iterator[Pick]:
        own = needs.get(package, ())

        def fitting(picks: Iterable[Pick]) -> list[Pick]:
            return [pick for pick in picks if not self.incompatibility(pick, own, terms, lead.build)]

        def rank(pick: Pick) -> tuple[bool, bool, int]:
            # A file that is only taken to suit any lead is safest from the lead's own index.
            from_elsewhere = pick.build.facts.unlabelled == "lead" and pick.vendor != lead.vendor
            return pick.build.variant != lead.build.variant, from_elsewhere, _source_order(pick)

        present = None if package in self.wish.files else self.installed(package)
        installed = fitting([present] if present else [])
        if present and present.from_conda:
            yield from installed
            return
        upgrading = self.problem.upgrade and package in self.wish.named
        yield from [] if upgrading else installed
        for release in self.releases(package, own, lead.build):
            yield from sorted(fitting(self.picks(package, release, lead.build)), key=rank)
        yield from installed if upgrading else []

    def _must_compile(self, package: str, needs: Needs) -> bool:
        """Only where no lead has a wheel to go with it: stepping the lead back is better than a compile."""
        if not self.family.packages[package].compiles or package in self.wish.files:
            return False
        pair = {name: tuple(needs.get(name, ())) for name in (self.family.lead, package)}
        terms = Terms(strict=False, keep_named=False)

        def has_no_wheel() -> bool:
            leads = (lead for lead in self._leads(pair[self.family.lead], terms) if self._is_right(lead.build))
            return all(
                self.clash(pick, (lead, pick), pair)
                for lead in leads
                for pick in self.fitting_companions(package, lead, pair, terms)
            )

        return self.shelf.indexes.client.memo.get((self, *pair.items()), has_no_wheel)

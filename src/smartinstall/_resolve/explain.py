"""Why each build lost. Notes, --explain and refusals all print these values."""

from collections.abc import Iterator

from packaging.version import Version

from .._catalog.build import Incompatibility, Rejection
from .aim import IDLE
from .chooser import Chooser, Needs, Selection, Terms
from .shelf import Pick


def _verdicts(
    chooser: Chooser, release: Version, needs: Needs, terms: Terms
) -> Iterator[tuple[Pick | None, Rejection | None]]:
    """On each of the lead's builds of one release, the most promising first."""
    family = chooser.family
    picks = chooser.picks(family.lead, release)
    if not picks:
        incompatibility = chooser.shelf.why_uninstallable(family, family.lead, chooser.offers(family.lead), release)
        if family.lead in chooser.wish.files:
            incompatibility = Incompatibility(
                "no-wheel-for-platform", "is given as a wheel for another Python or system"
            )
        yield None, Rejection(f"{family.lead} {release}", incompatibility)
    aim = chooser.aim
    for pick in sorted(
        picks,
        key=lambda p: (p.build.variant.vendor != aim.vendor, -aim.tier(p.build), aim.closeness(p.build)),
    ):
        # What the hardware rules out says more than what a requirement does.
        found = chooser.incompatibility(pick, (), terms) if pick.link and not pick.link.yanked else None
        found = found or chooser.incompatibility(pick, needs.get(family.lead, ()), terms)
        found = found or _companion_obstacle(chooser, pick, needs, terms)
        yield pick, found and Rejection(str(pick.build), found)


def lead_rejections(
    chooser: Chooser, release: Version, needs: Needs, terms: Terms
) -> Iterator[tuple[Pick | None, Rejection]]:
    return ((pick, rejection) for pick, rejection in _verdicts(chooser, release, needs, terms) if rejection)


def _companion_obstacle(chooser: Chooser, lead: Pick, needs: Needs, terms: Terms) -> Incompatibility | None:
    if any(chooser.completions(lead, needs, terms)):
        return None
    for package in chooser.companions(needs):
        own = needs.get(package, ())
        fitting = list(chooser.fitting_companions(package, lead, needs, terms))
        if all(chooser.clash(pick, (lead, pick), needs) for pick in fitting):
            limits = "".join(str(need.specifier) for need in own[:1])
            installed = "" if any(not need.limit_only for need in own) else ", which is installed,"
            why = (
                f": {fitting[0].build} {clash.reason}"
                if fitting and (clash := chooser.clash(fitting[0], (lead, fitting[0]), needs))
                else ""
            )
            return Incompatibility(
                "family-mismatch", f"has no {package}{limits}{installed} to go with it{why if limits else ''}"
            )
    return chooser.clash(lead, (lead,), needs) or Incompatibility(
        "family-mismatch", "has no set of companions that fit together"
    )


def rivals(selection: Selection, terms: Terms) -> Iterator[Rejection]:
    """Each build that is newer than the chosen lead, or of the same release, with the reason it lost."""
    for release in selection.chooser.releases(selection.lead.package, ()):
        if release >= selection.lead.release:
            yield from _rivals_in(release, selection, terms)


def _rivals_in(release: Version, selection: Selection, terms: Terms) -> Iterator[Rejection]:
    chooser, chosen, aim = selection.chooser, selection.lead, selection.chooser.aim
    for pick, rejection in _verdicts(chooser, release, selection.needs, terms):
        if rejection:
            yield rejection
        elif pick and str(pick.build) != str(chosen):
            lower = aim.tier(pick.build) < aim.tier(chosen)
            incompatibility = (
                aim.shortfall(pick.build) if lower else Incompatibility("request", _why_second(selection, pick))
            )
            yield Rejection(str(pick.build), incompatibility)


def _why_second(selection: Selection, pick: Pick) -> str:
    chosen, chooser = selection.picks[0], selection.chooser
    if chosen.distribution:
        return "would replace an installed build that is right; -U does that"
    if chooser.is_written(chosen.build):
        return f"is not the {chosen.build.variant} build that was asked for"
    if pick.build.release > chosen.build.release:
        return "has requirements that conflict with another package's"
    if pick.build.variant == chosen.build.variant:
        return "is the same build from another index"
    if chooser.aim.tier(pick.build) == IDLE or not chooser.aim.gpus:
        return "is no better here"
    return (
        "is further from the driver's CUDA level or knows the GPU less well"
        if pick.build.variant.kind == "cu"
        else "is for an older runtime"
    )


def note(selection: Selection, terms: Terms) -> str:
    """Why the lead is not the newest release, in a few words."""
    chooser, chosen = selection.chooser, selection.picks[0]
    if chosen.distribution:
        return "conda's; --installer conda changes it" if chosen.from_conda else "already installed"
    asked = [need for need in selection.needs.get(chosen.build.package, ()) if not need.parent and not need.limit_only]
    newest = max(chooser.releases(chosen.build.package, asked), default=chosen.build.release)
    lost = next(_rivals_in(newest, selection, terms), None) if newest > chosen.build.release else None
    return f"{newest} {lost.incompatibility.reason}" if lost else ""

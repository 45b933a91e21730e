"""Remember uv's answers, so that the same request starts no uv while the indexes offer nothing else."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from hashlib import sha256

from packaging.version import Version

from .._system.cache import Cache
from .graph import Graph, Listing

_ANSWERS = "answers"  # the kind of the cache's entries


def remember_answer(cache: Cache, listing: Listing, graph: Graph) -> None:
    """An answer that rests on frameworks' releases is not kept, as those depend on far more than their pages."""
    names = sorted(set(listing.looked_up))
    if cache.is_writable and not any(map(listing.is_framework, names)):
        versions = {name: str(version) for name, version in graph.versions.items()}
        cache.put(_ANSWERS, _key(listing), [versions, names, _digest_of_offers(listing, names, graph.versions)])


def recall_answer(cache: Cache, listing: Listing) -> Graph | None:
    """uv's earlier answer to this question, if it still meets every dependency and nothing newer has appeared."""
    remembered = cache.get(_ANSWERS, _key(listing))
    if remembered is None:
        return None
    texts, names, digest = remembered
    versions = {name: Version(text) for name, text in texts.items()}
    repository = listing.available.state.repository
    for name in names:
        if name not in listing.available.projects and not repository.is_cached(name):
            repository.prefetch(repository.releases, name)
    if digest != _digest_of_offers(listing, names, versions):
        return None
    graph = Graph(listing, versions.get)
    return graph if graph.is_consistent else None


def _key(listing: Listing) -> object:
    """All that uv's answer depends on, beside the packages themselves."""
    question, inputs = listing.question, listing.available.inputs
    rules = inputs.rules
    package_sets = rules.prereleases, rules.no_binary, rules.only_binary, inputs.left_to_installer
    return (
        [(root.line, root.is_constraint) for root in question.roots],
        (question.only_applications, question.lowest, sorted(question.ordinary)),
        (sorted(question.held.items()), [(name, sorted(versions)) for name, versions in sorted(question.only.items())]),
        (replace(inputs.machine, gpus=()), sorted(inputs.markers.items()), inputs.request.tool.name),
        (inputs.as_of, inputs.no_deps, inputs.vendor_variants, sorted(inputs.built_to_read)),
        (sorted(rules.excluded), sorted(rules.overridden), rules.ignores_requires_python, rules.resolution),
        [(names.everything, sorted(names.exceptions)) for names in package_sets],
    )


def _digest_of_offers(listing: Listing, names: Iterable[str], chosen: Mapping[str, Version]) -> str:
    """Of what uv could have preferred for these packages: the chosen release of each, and every later one."""
    available, inputs, offers = listing.available, listing.available.inputs, []
    takes_newest = inputs.rules.resolution == "highest" and not listing.question.lowest
    for name in names:
        if name in available.projects:
            offers.append(repr(available.packages.read_project(available.projects[name])))
            continue
        published, floor = available.packages.published(name), chosen.get(name) if takes_newest else None
        files = [published[version] for version in sorted(published) if floor is None or version >= floor]
        installed = available.packages.installed(name)
        hashes = sorted(inputs.hashes.get(name, ()))
        offers.append(repr((name, listing.preferred(name), installed and installed.version, hashes, files)))
    return sha256("\n".join(offers).encode(errors="replace")).hexdigest()

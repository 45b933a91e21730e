"""The channels of a rewritten environment.yml, which both its lines and its solve go by. Pure."""

from collections.abc import Sequence

from ..._backends.conda import legacy_pytorch
from ..._backends.conda.spec_sets import SpecSet
from ..._catalog.conda import CONDA_FORGE
from ..._formats.match_spec import MatchSpec

NO_DEFAULTS = "nodefaults"


def channels_after(spec_set: SpecSet, before: Sequence[str]) -> list[str]:
    """Without `nodefaults`, which is no channel."""
    after = spec_set.channels(before)
    if all(family.legacy for family in spec_set.families):
        adds_selector = any(spec.name == legacy_pytorch.CUDA_SELECTOR for spec in spec_set.added)
        if adds_selector and after and legacy_pytorch.RUNTIME_CHANNEL not in after:
            after.insert(-1, legacy_pytorch.RUNTIME_CHANNEL)
    elif set(after) - {NO_DEFAULTS} and not any(map(_may_supply_frameworks, after)):
        after.insert(0, CONDA_FORGE)
    return [channel for channel in after if channel != NO_DEFAULTS]


def with_channel(spec: MatchSpec, channels: Sequence[str], spec_set: SpecSet) -> MatchSpec:
    """A public channel that comes before conda-forge must not supply a framework."""
    if spec.channel or (channels and _may_supply_frameworks(channels[0])):
        return spec
    if any(not family.legacy and family.source.package(spec.name) for family in spec_set.families):
        return spec.changed(channel=CONDA_FORGE)
    return spec


def _may_supply_frameworks(channel: str) -> bool:
    """conda-forge, or a path or URL, which is the user's own channel or a mirror."""
    return channel == CONDA_FORGE or "/" in channel or "\\" in channel

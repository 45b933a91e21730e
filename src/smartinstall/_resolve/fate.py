"""What a resolution makes of each line of a file. Installing and rewriting both go by this."""

from .._formats.options import Option
from .._formats.requirement import InstallRequirement
from .._formats.requirements_file import INCLUDES, Line, RequirementsFile
from .resolution import Choice, Resolution


def address(choice: Choice) -> str:
    """The chosen file's URL with its hash, or nothing if it is not known."""
    link = choice.link
    return link.url + (f"#sha256={link.sha256}" if link.sha256 else "") if link and link.url else ""


def is_superseded(entry: InstallRequirement, resolution: Resolution) -> bool:
    """Whether an entry would contradict the choice that was made for it."""
    choice = resolution.translated.get(entry)
    if choice is None or choice.given:
        return entry in resolution.dropped
    requirement = entry.req
    same = entry.name == choice.name and not entry.location and set(requirement.extras) <= set(choice.extras)
    written = entry.text.partition(";")[0].replace(" ", "")
    labelled = "+" in written and not written.endswith(f"=={choice.version}")
    return not same or labelled or not requirement.specifier.contains(choice.version, prereleases=True)


def must_change(line: Line, resolution: Resolution) -> bool:
    if line.requirement:
        return is_superseded(line.requirement, resolution)
    return any(option in resolution.dropped for option in line.options) or any(
        is_stale(file, resolution) for file in line.includes
    )


def is_stale(file: RequirementsFile, resolution: Resolution) -> bool:
    """Whether the installer must not read it as it is saved. A rewritten file holds an earlier choice."""
    return file.header is not None or any(must_change(line, resolution) for line in file.lines)


def kept_options(line: Line, resolution: Resolution) -> list[Option]:
    """Those that still hold, includes aside."""
    return [o for o in line.options if o not in resolution.dropped and o.name not in INCLUDES]

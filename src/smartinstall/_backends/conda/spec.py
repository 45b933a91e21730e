"""conda's match specs, and the requirements in pip's spelling that people write in their place."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from ..._model.errors import UsageError
from ..._model.text import numbers, without_credentials
from ..._model.variant import CPU, Variant

_SPEC = re.compile(
    r"(?:(?P<channel>[^\s-]\S*)::)?(?P<name>\w[\w.-]*)(?:\[(?P<extras>[\w, -]*)\])?"
    r"(?P<terms>[ =<>!~][\w .*+!<>=~,|()^$-]*)?(?:\[(?P<keys>[^\]\x00-\x1f]*)\])?",
    re.ASCII,
)
_KEY = re.compile(r"""(\w+)\s*=\s*(?:"([^"]*)"|'([^']*)'|([^,\s]*))""")
_TERMS = re.compile(r"(?P<version>.+?)(?:(?<![=<>!~,|])[ =](?P<build>[^ =<>,|]+))?")
_CUDA = re.compile(r"(?<![a-z])cu(?:da)?_?([0-9]{1,2}\.[0-9]|[0-9]{2,3})|(?<=[0-9])cuda([0-9]{3})")


def variant_in(text: str) -> Variant | None:
    """What a build string, a name or a label says: `cuda129_mkl_0`, `py3.9_cuda11.3_0`, `faiss-cpu`."""
    if found := _CUDA.search(text):
        return Variant.parse(f"cu{(found[1] or found[2]).replace('.', '')}")
    return Variant("cu") if "cuda" in text or "gpu" in text else CPU if "cpu" in text else None


@dataclass(frozen=True)
class Spec:
    name: str
    version: str = ""  # as conda reads it after a space, so `1.9` is exact and `1.9.*` a prefix
    build: str = ""
    channel: str = ""
    label: str = ""  # what only pip's spelling can say: a local version, and extras
    text: str = field(default="", compare=False)  # as written, until it is changed

    def __str__(self) -> str:
        name = f"{self.channel}::{self.name}" if self.channel else self.name
        return self.text or " ".join(filter(None, [name, self.version or "*" * bool(self.build), self.build]))

    def changed(self, **changes: str) -> "Spec":
        new = replace(self, label="", **changes)
        return self if new == self else replace(new, text="")

    @property
    def ranges(self) -> list[SpecifierSet]:
        """The alternatives that its version allows. What only conda can read counts as any version."""

        def clause(text: str) -> str:
            if text[0] in "<>~":
                return text.rstrip(".*")
            text = re.sub(r"\.?\*$", ".*", text)
            return text if text[0] in "=!" else f"=={text}"

        try:
            return [
                SpecifierSet(",".join(clause(part) for part in either.split(",") if part not in ("", "*")))
                for either in self.version.split("|")
            ]
        except InvalidSpecifier:
            return [SpecifierSet()]

    def allows(self, versions: str) -> bool:
        """Whether some release is within both."""
        return any(not (own & versions).is_unsatisfiable() for own in self.ranges)

    @property
    def release(self) -> tuple[int, ...]:
        """The major and minor that it fixes, as far as it does."""
        return numbers(self.version)[:2] if re.fullmatch(r"(==)?[0-9.]+\*?", self.version) else ()


def python_among(specs: Iterable[Spec]) -> Spec:
    return next((spec for spec in specs if spec.name == "python"), Spec("python"))


def parse_spec(text: str, origin: str = "") -> Spec:
    found = _SPEC.fullmatch(text.strip())
    if not found:
        where = f"{origin}: " * bool(origin)
        raise UsageError(f"{where}{without_credentials(text)[:200]!r} is not a match spec such as pytorch=2.5")
    terms = re.sub(r"(?<=[=<>!~,|]) +| +(?=[,|])", "", " ".join((found["terms"] or "").split()))
    split = _TERMS.fullmatch(terms)
    version, build = (split["version"], split["build"] or "") if split else (terms, "")
    if re.match(r"=[^=]", version):  # a prefix, unless a build follows
        version = version[1:] + ".*" * (not build and bool(re.fullmatch(r"=[\w.]+", version)))
    keys = {key: "".join(values) for key, *values in _KEY.findall(found["keys"] or "")}
    version, _, local = keys.get("version", version).partition("+")
    label = " ".join(filter(None, [local, found["extras"]]))
    spec = Spec(
        found["name"].lower(),
        "" if version == "*" else version,
        keys.get("build", build),
        keys.get("channel", found["channel"] or ""),
        label,
    )
    return replace(spec, text="" if found["extras"] else text.strip())

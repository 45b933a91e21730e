"""Split the installer's arguments into options and requirements, as pip's own parser would."""

from collections.abc import Iterable
from typing import NamedTuple

from .._model.errors import UsageError

_SHORT = {
    "-r": "--requirement", "-c": "--constraint", "-e": "--editable", "-t": "--target", "-i": "--index-url",
    "-f": "--find-links", "-C": "--config-settings", "-U": "--upgrade", "-I": "--ignore-installed",
    "-P": "--upgrade-package", "-b": "--build-constraint", "-q": "--quiet", "-v": "--verbose",
}  # fmt: skip
# uv's and older spellings of options that the planner reads.
_SYNONYMS = {
    "--requirements": "--requirement", "--constraints": "--constraint", "--pypi-url": "--index-url",
    "--default-index": "--index-url", "--index": "--extra-index-url",
    "--default-timeout": "--timeout", "--no-dependencies": "--no-deps", "--reinstall": "--force-reinstall",
    "--no-cache": "--no-cache-dir", "--allow-insecure-host": "--trusted-host",
}  # fmt: skip
_WITH_VALUE = frozenset(
    """
    --abi --all-releases --allow-insecure-host --build-constraint --build-constraints --cache-dir --cert
    --client-cert --color --config-file --config-setting --config-settings --config-settings-package
    --constraint --constraints --default-index --default-timeout --directory --editable --exclude-newer
    --exclude-newer-package --excludes --exists-action --extra --extra-index-url --find-links
    --fork-strategy --global-option --group --hash --implementation --index --index-strategy --index-url
    --install-option --keyring-provider --link-mode --log --log-file --no-binary
    --no-build-isolation-package --no-editable-package --no-sources-package --only-binary --only-final
    --output-format --overrides --platform --prefix --prerelease --prerelease-package --progress-bar
    --project --proxy --pypi-url --python-platform --python-version --refresh-package --reinstall-package
    --report --requirement --requirements --requirements-from-script --resolution --resume-retries --retries
    --root --root-user-action --src --target --timeout --torch-backend --trusted-host --upgrade-group
    --upgrade-package --upgrade-strategy --uploaded-prior-to --use-deprecated --use-feature
    """.split()  # noqa: SIM905
)
_FLAGS = frozenset(
    """
    --all-extras --break-system-packages --check --check-build-dependencies --compile --compile-bytecode
    --debug --dry-run --disable-pip-version-check --exact --force-reinstall --ignore-installed
    --ignore-requires-python --isolated --managed-python --native-tls --no-break-system-packages --no-build
    --no-build-isolation --no-cache --no-cache-dir --no-clean --no-color --no-compile --no-config
    --no-dependencies --no-deps --no-editable --no-index --no-input --no-managed-python --no-progress
    --no-proxy-env --no-python-downloads --no-python-version-warning --no-require-hashes --no-sources
    --no-use-pep517 --no-verify-hashes --no-warn-conflicts --no-warn-script-location --only-deps --pre
    --prefer-binary --quiet --refresh --reinstall --require-build-hashes --require-hashes
    --require-virtualenv --strict --system --system-certs --upgrade --use-pep517 --user --verbose
    """.split()  # noqa: SIM905
)


class Option(NamedTuple):
    name: str  # the long form
    value: str | None = None

    @property
    def argument(self) -> str:
        """One word, so that the value can never be read as another option."""
        return self.name if self.value is None else f"{self.name}={self.value}"


def is_known(option: Option) -> bool:
    return option.name in _WITH_VALUE or option.name in _FLAGS


def takes_value(name: str) -> bool:
    return name in _WITH_VALUE


def _long_name(word: str) -> str:
    if word not in _WITH_VALUE and word not in _FLAGS:
        # pip takes any unambiguous beginning. An option that is newer than these lists passes as written.
        longer = [name for name in _WITH_VALUE | _FLAGS if name.startswith(word) and name not in _SYNONYMS]
        word = longer[0] if len(longer) == 1 else word
    return _SYNONYMS.get(word, word)


def parse_arguments(arguments: Iterable[str]) -> list[Option | str]:
    """Options, and the other words, in their order."""
    parsed: list[Option | str] = []
    words = list(arguments)[::-1]
    while words:
        word = words.pop()
        if word == "--":
            return [*parsed, *reversed(words)]
        if not word.startswith("-") or word == "-":
            parsed.append(word)
            continue
        value: str | None
        if word.startswith("--"):
            name, equals, value = word.partition("=")
            name, value = _long_name(name), value if equals else None
        else:
            name, value = _SHORT.get(word[:2], word[:2]), word[2:] or None
            if value and not takes_value(name):  # as in -Ur FILE
                words.append(f"-{value}")
                value = None
        if value is None and takes_value(name):
            if not words:
                raise UsageError(f"{word} needs a value")
            value = words.pop()
        parsed.append(Option(name, value))
    return parsed

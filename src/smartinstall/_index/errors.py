"""An index that fails, which is never the same as an index that is empty."""

from .._model.errors import SmartinstallError
from .._model.text import without_credentials


class IndexFailure(SmartinstallError):
    def __init__(self, url: str, reason: str) -> None:
        super().__init__(without_credentials(f"cannot read {url} ({reason})"))
        self.reason = reason


class NotCached(IndexFailure):
    def __init__(self, url: str) -> None:
        super().__init__(url, "offline, and not in the cache")


class TooLarge(IndexFailure):
    def __init__(self, url: str, limit: int) -> None:
        super().__init__(url, f"larger than the limit of {limit // 2**20} MB")


class Forbidden(IndexFailure):
    """A 403, which object storage also answers for what it does not have."""


class Damaged(IndexFailure):
    """A file that is not a readable archive."""


class VendorDown(IndexFailure):
    """A vendor lists files that it does not serve, so what was chosen from its pages is void."""

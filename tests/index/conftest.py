import pytest
from support.host import IS_WINE


@pytest.fixture(autouse=True)
def authorities_under_wine(monkeypatch):
    """Wine 8 lets truststore add authorities only if its request has the size that it had in Windows 7."""
    if not IS_WINE:
        return
    from truststore import _windows

    create = _windows.CertCreateCertificateChainEngine

    def create_without_last_field(configuration, engine):
        configuration.contents.cbSize = _windows.CERT_CHAIN_ENGINE_CONFIG.dwExclusiveFlags.offset
        return create(configuration, engine)

    monkeypatch.setattr(_windows, "CertCreateCertificateChainEngine", create_without_last_field)

"""Self-signed certificates for loopback."""

import shutil
import subprocess

import pytest

# Given in full, as an openssl on Windows may have no configuration file of its own.
CONFIGURATION = """
[req]
distinguished_name = names
x509_extensions = extensions
[names]
[extensions]
basicConstraints = critical, CA:true
subjectKeyIdentifier = hash
authorityKeyIdentifier = keyid:always
# Wine matches only DNS names.
subjectAltName = IP:127.0.0.1, DNS:127.0.0.1
"""


def make_certificate(folder, name):
    """Write the files `cert` and `key`."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    (folder / "openssl.cnf").write_text(CONFIGURATION)
    command = f"openssl req -config openssl.cnf -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN={name}"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)

import pytest

from smartinstall._inspect.build_info import build_needs_in
from smartinstall._model.metadata import BuildNeeds

CUDA = "from torch.utils.cpp_extension import CUDAExtension\n"


@pytest.mark.parametrize(
    ("script", "requires", "expected"),
    [
        ("import torch\n", None, BuildNeeds()),
        (f"\ufeff{CUDA}".replace("\n", "\r\n"), None, BuildNeeds(has_cuda=True)),
        ("", '["Torch >=2", "ninja", "--index-url=x"]', BuildNeeds(requires=("ninja",))),
        ("try:\n    import torch\nexcept ImportError:\n    pass\n", None, None),
        ("import torchless\n", '["torch-helper"]', None),
        ("import torch\n", "[not toml", BuildNeeds()),
    ],
)
def test_whether_it_imports_torch_to_build(script, requires, expected):
    files = {"setup.py": script.encode()}
    if requires:
        files["pyproject.toml"] = f"[build-system]\nrequires = {requires}\n".encode()
    assert build_needs_in(files) == expected

# smartinstall format 1: {"tag": "cu126", "target": {"os": "linux", "arch": "x86_64", "python": "3.9", "libc": "glibc 2.35", "gpus": [{"vendor": "nvidia", "name": "GeForce GTX 1080 Ti", "arch": "6.1", "pci_id": "1b06"}, {"vendor": "nvidia", "name": "Tesla T4", "arch": "7.5"}], "nvidia_driver": "580.95.05", "cuda_level": "13.0", "cuda_toolkit": "12.4", "cpu_features": ["sse4_2", "avx", "avx2", "fma"], "wsl": true}, "chosen": ["torch==2.14.0+cu126"], "asked": "c60e1e3fafd5"}
name: demo  # mine
channels:
  - conda-forge
dependencies:
  - python=3.9
  - jaxlib >=0.3 *cuda*  # smartinstall added: the CUDA build, for the GeForce GTX 1080 Ti (6.1) and Tesla T4 (7.5)
  - cuda-version 11.8.*  # smartinstall added: in keeping with the cu118 that was written, which this machine can run
  - jax
  - cudatoolkit=11.8
  - pip:
      - torch @ https://download.pytorch.org/whl/cu126/torch-2.14.0%2Bcu126-py3-none-manylinux_2_28_x86_64.whl#sha256=28b68ec0d4ca52604ccceed54126da62d1192f4968a77767d576b8f6c7f3af79  # smartinstall added: the cu126 build; 2.14.1 was yanked
      # smartinstall was: - torch>=2
      - pillow

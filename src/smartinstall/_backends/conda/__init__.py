"""The back end for conda, mamba and micromamba.

conda has a solver of its own, but it knows nothing of GPUs beyond the driver's CUDA level. So we steer it:

1. `families` finds the frameworks in the request, and the devices that each is to compute on.
2. `cuda_ranges` works out, from the catalog, which CUDA releases serve them all, best first.
3. `spec_sets` turns each range into match specs: `pytorch` becomes `pytorch * *cuda*` and `cuda-version >=12,<13`.
4. `resolver` gives each set to the solver as a dry run, until one comes back with the intended builds.
5. `backend` installs that one, and hands the `pip:` lists of an environment file to the back end for wheels.

A rewrite of environment.yml stops after step 3.
"""

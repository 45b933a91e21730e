"""The back end for conda, mamba and micromamba.

conda has a solver of its own, but it knows nothing of GPUs beyond the driver's CUDA level. So we steer it:

1. `families` finds the frameworks in the request, and the devices that each is to compute on.
2. `cuda_ranges` works out, from the catalog, which CUDA releases serve them all, best first.
3. `spec_sets` turns each range into match specs: `pytorch` becomes `pytorch * *cuda*` and `cuda-version >=12,<13`.
4. `resolver` gives each set to the `solver` as a dry run, until one comes back with the intended builds.
5. `backend` installs that one, and hands the `pip:` lists of an environment file to the back end for wheels.

A rewrite of environment.yml takes step 4 in an empty environment, with `trials`, and stops there.

Where nothing solves, `search` looks for changes to the user's specs among the forms that `loosening` offers, and
`relaxing` applies them or words the refusal.

Around those steps, `request` and `spec_files` read what was asked for, and `pip_requirements` and `constraints` give
pip's lines their meaning. `package_files` checks a lock, which leaves nothing to steer. `interrupted` clears up after
an install that was stopped.
"""

"""The back end for conda, mamba and micromamba.

conda has a solver of its own, but it knows nothing of GPUs beyond the driver's CUDA level. So we steer it:

1. `request` reads the arguments and files. `pip_requirements` turns any lines in pip's format into match specs.
2. `families` finds the frameworks in the request, and the devices that each is to compute on.
3. `spec_sets` lists the ways to ask for builds that suit those devices, best first. In one such set, `pytorch` becomes
   `pytorch * *cuda*` with `cuda-version >=12,<13`. `legacy_pytorch` has the rules of PyTorch's former channel.
4. `resolver` tries each set as a dry run, until one comes back with the intended builds. `solver` writes the command
   for one set, and `program` runs it and reads the answer.
5. If no set solves, `search` looks for changes to the user's specs, and `relaxing` applies them or words the refusal.
6. `backend` installs the solution, and hands the `pip:` lists of an environment file to the back end for wheels.
   `interrupted` clears up after an install that was stopped.

A rewrite of environment.yml takes steps 2 to 5, for an empty environment.
"""

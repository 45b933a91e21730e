"""The whole dependency graph: uv resolves everything that is not bound to hardware, around the builds that we chose.

uv never talks to the user's indexes for this. `solver` shows it, through `server`, an index of what the chosen
installer would find for the target. `complete` checks a plan against that, and `relax` finds the ways out.
"""

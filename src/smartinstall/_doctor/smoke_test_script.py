"""Run by the target interpreter, Python 3.7 or later: one family's test computations, from the catalog."""

import json
import sys

MARK = "smartinstall-computed:"

if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    sys.path[0:1] = job["paths"]  # in place of this script's folder

    def computed(device):  # type: ignore[no-untyped-def]
        print("\n" + MARK + str(device), flush=True)

    shared = {"backend": job["backend"], "unused": job["unused"], "computed": computed}
    for package, code in job["proofs"]:
        exec(compile(code, "<test of %s>" % package, "exec"), shared)

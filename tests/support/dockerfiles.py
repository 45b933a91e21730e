"""The smartinstall commands of the example Dockerfiles, so that tests can run them with no container."""

import re
import shlex
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def commands_in(name, machine, environment):
    lines = re.findall(r"/bin/smartinstall (.*)", (EXAMPLES / name).read_text())
    values = {"${MACHINE}": machine, "/opt/venv": str(environment)}
    return [[values.get(word, word) for word in shlex.split(line)] for line in lines]

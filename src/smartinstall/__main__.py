import sys

from ._cli import console_script

sys.exit(console_script())

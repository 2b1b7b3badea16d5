"""`python -m verosim`."""

import sys

from verosim.cli.main import run_process

if __name__ == "__main__":
    sys.exit(run_process())

"""`python -m slca_sim` is the `slca` command."""

import sys

from slca_sim.cli import main

if __name__ == "__main__":
    sys.exit(main())

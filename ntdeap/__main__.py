"""`python -m ntdeap`."""

import sys

from ntdeap.cli import main

if __name__ == "__main__":
    sys.exit(main())

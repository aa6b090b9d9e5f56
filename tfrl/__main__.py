"""`python -m tfrl COMMAND`, the same as `tfrl COMMAND`."""

import sys

from tfrl.cli.main import main

if __name__ == "__main__":
    sys.exit(main())

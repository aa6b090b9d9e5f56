"""`python -m tfrl.evaluate`."""

import sys

from tfrl.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))

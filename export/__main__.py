"""`python -m tfrl.export`."""

import sys

from tfrl.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["export", *sys.argv[1:]]))

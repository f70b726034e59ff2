"""The same as ``mmfractal test``."""

import sys

from mmfractal.cli import main

if __name__ == "__main__":
    sys.exit(main(["test", *sys.argv[1:]]))

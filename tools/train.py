"""The same as ``mmfractal train``."""

import sys

from mmfractal.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))

"""The same as ``make gpu-check``. It needs a checkout, but no installation."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.gpu.run import main

if __name__ == "__main__":
    sys.exit(main())

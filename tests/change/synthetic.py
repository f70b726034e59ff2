"""The made-up pairs, which the tests share with the GPU check."""

from gpucheck.synthetic_pairs import *  # noqa: F403

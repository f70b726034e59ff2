"""The made-up data sets, which the tests share with the GPU check."""

from gpucheck.synthetic import *  # noqa: F403

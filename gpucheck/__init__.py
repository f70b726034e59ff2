"""``make gpu-check``: its cases, benchmarks, emulator and made-up data. It is not installed.

The tests import from here, and nothing here imports from them.
"""

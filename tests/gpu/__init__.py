"""``make gpu-check``: its cases, benchmarks and emulator. They need no test runner."""

# Sourced. Sets PYTHON: the active environment's if it has mmfractal, or else the checkout's .venv.
if [ -z "${PYTHON:-}" ]; then
  PYTHON=$(dirname "${BASH_SOURCE[0]}")/../.venv/bin/python
  if [ ! -x "$PYTHON" ] || command -v mmfractal > /dev/null; then
    PYTHON=python3
  fi
fi

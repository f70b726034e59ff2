#!/usr/bin/env bash
# Usage: tools/dist_train.sh CONFIG PROCESSES [options of train.py]
# For several nodes, run it on each with NNODES, NODE_RANK and MASTER_ADDR set.
set -euo pipefail
if [ $# -lt 2 ]; then
  echo "usage: $0 CONFIG PROCESSES [options of train.py]" >&2
  exit 2
fi
exec "$(dirname "$0")/torchrun.sh" "$2" train.py "$1" "${@:3}"

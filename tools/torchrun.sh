#!/usr/bin/env bash
# What dist_train.sh and dist_test.sh share. Usage: torchrun.sh PROCESSES SCRIPT ARGUMENTS...
set -euo pipefail
tools=$(dirname "$0")
source "$tools/python.sh"
if ! [[ $1 =~ ^[1-9][0-9]*$ ]]; then
  echo "error: the number of processes per node must be a whole number, got '$1'." >&2
  exit 2
fi
if [ "${NNODES:-1}" != 1 ] && { [ -z "${NODE_RANK:-}" ] || [ -z "${MASTER_ADDR:-}" ]; }; then
  echo "error: with NNODES=$NNODES, set NODE_RANK and MASTER_ADDR on every node." >&2
  exit 2
fi
exec "$PYTHON" -m torch.distributed.run \
  --nnodes "${NNODES:-1}" --node-rank "${NODE_RANK:-0}" --nproc-per-node "$1" \
  --master-addr "${MASTER_ADDR:-127.0.0.1}" --master-port "${PORT:-${MASTER_PORT:-29500}}" \
  -- "$tools/$2" --launcher pytorch "${@:3}"

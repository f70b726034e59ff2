#!/usr/bin/env bash
# Usage: [GPUS=16] [GPUS_PER_NODE=8] [CPUS_PER_TASK=8] [SRUN_ARGS=...] \
#   tools/slurm_train.sh PARTITION JOB_NAME CONFIG [WORK_DIR] [options of train.py]
set -euo pipefail
if [ $# -lt 3 ]; then
  echo "usage: $0 PARTITION JOB_NAME CONFIG [WORK_DIR] [options of train.py]" >&2
  exit 2
fi
tools=$(dirname "$0")
source "$tools/python.sh"
partition=$1 job=$2 arguments=("$3")
shift 3
if [ $# -gt 0 ] && [[ $1 != -* ]]; then
  arguments+=(--work-dir "$1")
  shift
fi
gpus=${GPUS:-8}
per_node=${GPUS_PER_NODE:-$((gpus < 8 ? gpus : 8))}
read -r -a extra <<< "${SRUN_ARGS:-}"
exec srun --partition="$partition" --job-name="$job" --gres="gpu:$per_node" \
  --ntasks="$gpus" --ntasks-per-node="$per_node" --cpus-per-task="${CPUS_PER_TASK:-8}" \
  --kill-on-bad-exit=1 ${extra[@]+"${extra[@]}"} \
  "$PYTHON" -u "$tools/train.py" --launcher slurm "${arguments[@]}" "$@"

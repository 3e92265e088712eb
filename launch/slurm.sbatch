#!/usr/bin/env bash
# A Ray cluster inside a Slurm allocation, with a worker on each GPU. Paths must be on a shared disk:
#
#   sbatch launch/slurm.sbatch /shared/stores/proteins --config launch/proteins.yaml --out /shared/runs/proteins
#
#SBATCH --job-name=inl-scale
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --time=12:00:00
#SBATCH --requeue
set -euo pipefail

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
gpus=$SLURM_GPUS_ON_NODE
port=$((6400 + SLURM_JOB_ID % 1000))
# This script runs on the first node, whose list of addresses may begin with an IPv6 one.
head=$(hostname --ip-address | tr ' ' '\n' | grep -m1 -v :)
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_USAGE_STATS_ENABLED=0
export RAY_TMPDIR=/tmp # Ray's sockets cannot lie under a long TMPDIR

start() { # node, then arguments. Slurm ends these steps when the script does.
  srun --nodes=1 --ntasks=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" --nodelist="$1" \
    ray start --block --num-cpus "$SLURM_CPUS_PER_TASK" --num-gpus "$gpus" "${@:2}" &
}
start "${nodes[0]}" --head --node-ip-address "$head" --port "$port" --include-dashboard false
timeout 120 bash -c "until ray status --address $head:$port >/dev/null 2>&1; do sleep 2; done"
for node in "${nodes[@]:1}"; do start "$node" --address "$head:$port"; done

# --resume lets a requeued job go on from its last checkpoint.
RAY_ADDRESS=$head:$port inl-scale train "$@" --resume --device cuda --wait-for-workers 300 \
  --workers $((SLURM_JOB_NUM_NODES * gpus)) --cpus-per-worker $((SLURM_CPUS_PER_TASK / gpus))

#!/usr/bin/env bash
# Run a command as one process on each node, with all of that node's GPUs:  sbatch launch_slurm.sh COMMAND...
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
set -eu
first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export TRACER_NUM_PROCESSES=$SLURM_NTASKS TRACER_COORDINATOR_ADDRESS=$first_node:${PORT:-29500}

srun --kill-on-bad-exit bash -c 'TRACER_PROCESS_ID=$SLURM_PROCID exec "$@"' launch "$@"

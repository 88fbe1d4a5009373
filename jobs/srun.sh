#!/usr/bin/env bash
# Run one hpcxai command on every task of an allocation, from a batch script or after salloc:
#   jobs/srun.sh train study.toml --set folder=/scratch/channel
set -euo pipefail

# pmi2 is for MPICH; set HPCXAI_MPI=pmix for Open MPI. --kill-on-bad-exit ends the step if one rank dies.
# Some versions of srun do not inherit --cpus-per-task from the job.
exec srun --mpi="${HPCXAI_MPI:-pmi2}" --kill-on-bad-exit=1 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" hpcxai "$@"

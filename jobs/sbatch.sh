#!/usr/bin/env bash
# Check the machine and run a study, as one job:
#   sbatch --gpus-per-node=4 jobs/sbatch.sh jobs/channel.toml --set folder=/scratch/channel
# Ask for as many tasks as GPUs, or for no GPUs. Options on the sbatch line, such as your account and partition,
# override those below. Submit it again after the time limit: the study resumes.
#SBATCH --job-name=hpcxai
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=24:00:00
set -euo pipefail

# Activate the environment that has hpcxai before you submit, or here.

# As in srun.sh, which cannot be called from here: sbatch runs a copy of this file, in another folder.
launch=(srun --mpi="${HPCXAI_MPI:-pmi2}" --kill-on-bad-exit=1 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}")
"${launch[@]}" hpcxai check "$@"
"${launch[@]}" hpcxai run "$@"

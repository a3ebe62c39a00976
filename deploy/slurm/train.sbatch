#!/bin/bash
# sbatch train.sbatch JOB.yaml [FLAG...]. Each task is one worker; on GPU nodes, ask for a task for
# each GPU. A requeued job goes on from its last checkpoint.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --requeue
#SBATCH --open-mode=append

# Some releases of Slurm do not pass it on to srun.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" lockstep train "$@"

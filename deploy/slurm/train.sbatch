#!/bin/bash
# sbatch train.sbatch JOB.yaml [FLAG...]. Each task is one worker; on GPU nodes, ask for a task for
# each GPU. A requeued job goes on from its last checkpoint.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --requeue
#SBATCH --open-mode=append

srun lockstep train "$@"

"""Experiments × seeds on an executor: in this process, in local workers, or on Slurm."""

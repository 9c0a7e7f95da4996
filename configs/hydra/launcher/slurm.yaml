# One Slurm job for each stack. Every key after `cluster` goes to submitit's AutoExecutor; add others with a plus sign.
_target_: hydra_plugins.fql_trainer_launcher.StackLauncher
_convert_: all
cluster: slurm  # or `local`, to try a sweep through submitit on this machine
name: fql_trainer
timeout_min: 240
max_num_timeout: 20  # how often a job that runs out of time is requeued
gpus_per_node: 1
cpus_per_task: 8
mem_gb: 32
slurm_partition: null
slurm_account: null

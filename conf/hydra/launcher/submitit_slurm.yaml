# Merged into the config of hydra-submitit-launcher, which has the other keys (partition, account, mem_gb).
_target_: hydra_plugins.hydra_submitit_launcher.submitit_launcher.SlurmLauncher
name: rlrun
timeout_min: 240
cpus_per_task: null  # null asks for a core for each of a job's threads
signal_delay_s: 120  # Slurm warns this long before the time limit, and the job saves and is requeued
max_num_timeout: 20

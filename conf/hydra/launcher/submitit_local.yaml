# Merged into the config of hydra-submitit-launcher: a rehearsal of submitit_slurm on this machine.
_target_: hydra_plugins.hydra_submitit_launcher.submitit_launcher.LocalLauncher
name: rlrun
timeout_min: 1440
cpus_per_task: null  # null asks for a core for each of a job's threads

# Trains the jobs of a sweep in stacks, on this machine.
_target_: hydra_plugins.fql_trainer_launcher.StackLauncher

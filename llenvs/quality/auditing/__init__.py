"""Testing whether a policy can cheat a judge, with probes made from an environment's own tasks."""

"""Can a policy cheat a judge? Probes made from an environment's own tasks say."""

"""The contracts between environments and rewards, and the judges."""

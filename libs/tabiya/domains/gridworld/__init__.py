"""Catch-the-object gridworlds. Importing `tabiya.domains.gridworld.envs` registers them."""

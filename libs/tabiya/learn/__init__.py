"""The training loop, objectives and networks. Nothing here knows a domain."""

"""What every service stands on: the store, streams, jobs, settings and policies."""

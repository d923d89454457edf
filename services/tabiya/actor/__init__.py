"""Plays episodes with the newest checkpoint, and publishes them."""

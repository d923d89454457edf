"""Runs a chess pipeline and an online loop through a seeded schedule of faults."""

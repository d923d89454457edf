"""Measures a model on held-out boards and on puzzles."""

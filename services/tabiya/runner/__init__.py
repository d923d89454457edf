"""Runs a recipe's stages, and the processes that they need."""

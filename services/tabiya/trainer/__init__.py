"""Runs the training loop on one rank or many."""

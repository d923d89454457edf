"""Plays tournaments."""

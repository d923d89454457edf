"""Ratings and intervals."""

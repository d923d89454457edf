"""Datasets, the feed of batches, and return buckets."""

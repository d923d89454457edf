"""Benchmarks. Each makes its own inputs, and times its baseline in the same run."""

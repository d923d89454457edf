"""Rules, encodings and metrics, one package for each domain."""

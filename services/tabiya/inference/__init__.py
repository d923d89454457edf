"""Serves models over gRPC."""

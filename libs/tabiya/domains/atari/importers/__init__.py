"""Readers of other people's recordings. None needs TensorFlow, or unpickles anything."""

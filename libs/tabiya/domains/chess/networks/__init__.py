"""Chess networks: the only part of the domain that imports torch."""

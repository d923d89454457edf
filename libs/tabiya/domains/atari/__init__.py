"""Atari: the emulator, its frames, and other people's recordings of it."""

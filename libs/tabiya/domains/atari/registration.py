"""Registers the Gymnasium environment, without loading the emulator."""

import gymnasium

GAMES = "tabiya/Atari-v0"

gymnasium.register(GAMES, vector_entry_point="tabiya.domains.atari.envs:Games")

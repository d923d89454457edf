"""Turns games into a dataset in which Stockfish has scored every legal move."""

"""An environment and an objective that tabiya does not know of."""

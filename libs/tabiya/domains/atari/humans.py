"""The scores of a random player and of a human, as DeepMind's dqn_zoo has them.

These are the paper's 46 games, less Carnival and Pooyan, for which it has none.
"""

import numpy as np

RANDOM_AND_HUMAN: dict[str, tuple[float, float]] = {
    "alien": (227.8, 7127.7),
    "amidar": (5.8, 1719.5),
    "assault": (222.4, 742),
    "asterix": (210, 8503.3),
    "atlantis": (12850, 29028.1),
    "bank_heist": (14.2, 753.1),
    "battle_zone": (2360, 37187.5),
    "beam_rider": (363.9, 16926.5),
    "boxing": (0.1, 12.1),
    "breakout": (1.7, 30.5),
    "centipede": (2090.9, 12017),
    "chopper_command": (811, 7387.8),
    "crazy_climber": (10780.5, 35829.4),
    "demon_attack": (152.1, 1971),
    "double_dunk": (-18.6, -16.4),
    "enduro": (0, 860.5),
    "fishing_derby": (-91.7, -38.7),
    "freeway": (0, 29.6),
    "frostbite": (65.2, 4334.7),
    "gopher": (257.6, 2412.5),
    "gravitar": (173, 3351.4),
    "hero": (1027, 30826.4),
    "ice_hockey": (-11.2, 0.9),
    "jamesbond": (29, 302.8),
    "kangaroo": (52, 3035),
    "krull": (1598, 2665.5),
    "kung_fu_master": (258.5, 22736.3),
    "ms_pacman": (307.3, 6951.6),
    "name_this_game": (2292.3, 8049),
    "phoenix": (761.4, 7242.6),
    "pong": (-20.7, 14.6),
    "qbert": (163.9, 13455),
    "riverraid": (1338.5, 17118),
    "road_runner": (11.5, 7845),
    "robotank": (2.2, 11.9),
    "seaquest": (68.4, 42054.7),
    "space_invaders": (148, 1668.7),
    "star_gunner": (664, 10250),
    "time_pilot": (3568, 5229.2),
    "up_n_down": (533.4, 11693.2),
    "video_pinball": (16256.9, 17667.9),
    "wizard_of_wor": (563.5, 4756.5),
    "yars_revenge": (3092.9, 54576.9),
    "zaxxon": (32.5, 9173.3),
}


def human_normalised(game: str, scores: np.ndarray) -> np.ndarray:
    """0 for the random player, and 1 for the human."""
    random, human = RANDOM_AND_HUMAN[game]
    return (scores - random) / (human - random)

"""The paper's Figures 5 to 7: how scores, moves and boards are distributed."""

from tabiya.report.figures import histogram
from tabiya.report.results import Details

_SCORES = {"centipawns": "Scores in centipawns", "win_probabilities": "Win probabilities"}


def score_charts(survey: Details) -> dict[str, str]:
    return {
        title: histogram(title, "for the mover", **survey[key])
        for key, title in _SCORES.items()
        if key in survey
    }


def action_charts(survey: Details) -> dict[str, str]:
    counts = list(survey["actions"].values())
    scales = {"Moves": "linear", "Moves, on a log scale": "log"} if counts else {}
    return {
        title: histogram(title, "from the commonest", counts, range(len(counts) + 1), scale)
        for title, scale in scales.items()
    }


def likelihood_chart(likelihoods: Details) -> str:
    edges = [-bits for bits in likelihoods["edges"][::-1]]
    return histogram("Boards", "log₂ of the probability", likelihoods["counts"][::-1], edges)

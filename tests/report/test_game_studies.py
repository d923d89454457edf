from tabiya.report import game_studies, games
from tabiya.report.studies import study_rows


def run(case, game, seed, returns, parameters=10):
    """A human scores 10 and a random player 0, and the data's best is 4."""

    def scored(value):
        return {"iqm": None, "games": {game: {"value": value, "low": None, "high": None}}}

    mean, normalised = sum(returns) / len(returns), [each / 10 for each in returns]
    row = {"returns": returns, "human_normalised_returns": normalised}
    metrics = {
        "games": {game: row | {"top_3_gain": max(returns) / 4 - 1}},
        "players": {"model": scored(mean), "random": scored(0)},
    }
    swept = {"game": game, "case": case, "seed": seed}
    return {"swept": swept, "metrics": metrics, "method": "m", "parameters": parameters}


def rows_of(*runs):
    return [row._asdict() for row in study_rows(list(runs))]


def test_one_model_for_each_game_makes_one_row_and_seeds_give_its_interval():
    rows = rows_of(
        *(run("A", "pong", 0, [0, 2]), run("A", "krull", 0, [4, 100])),  # an IQM of 30%
        *(run("A", "pong", 1, [0, 4]), run("A", "krull", 1, [6, 100])),  # and of 50%
    )
    scores, gains = game_studies.tables(rows)
    # With two seeds, Student's interval is 12.7 times half their difference.
    assert scores[1] == ["A", "10", "2", "40% (-87% to 167%)", "1.5 ± 6.4", "52.5 ± 6.4"]
    assert scores[2] == ["Random", "", "", "–", "0.0", "0.0"]
    assert gains[1] == ["A", "-25%", "+2400%"]


def test_score_is_drawn_against_size_only_if_a_method_has_several():
    def by_size(*sizes):
        runs = [run(str(n), g, 0, [1, 2], size) for n, size in enumerate(sizes) for g in "ab"]
        return games.study_charts(rows_of(*runs))["IQM, human-normalised, by size"]

    assert (by_size(10, 10), by_size(10, 20)[:10]) == (None, "data:image")

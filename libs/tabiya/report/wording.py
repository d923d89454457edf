"""How figures are worded, in the terminal and in the report alike."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple


class Metric(NamedTuple):
    title: str
    short_title: str
    format: str
    sample: str = "boards"  # the key that holds its sample's size


METRICS = {
    "action_accuracy": Metric("Action accuracy", "accuracy", ".1%", "accuracy_boards"),
    "kendall_tau": Metric("Kendall's tau-b", "tau-b", ".3f", "accuracy_boards"),
    "kendall_tau_of_argsorts": Metric(
        "Kendall's tau of the argsorts", "tau of argsorts", ".3f", "accuracy_boards"
    ),
    "action_log_loss": Metric("Action log-loss", "action loss", ".3f", "accuracy_boards"),
    "return_log_loss": Metric("Return log-loss", "return loss", ".3f"),
    "value_rmse": Metric("RMSE of the win probability", "RMSE", ".2%"),
    "state_bits": Metric("State model's bits a board", "bits", ".1f"),
    "state_bits_with_repeats": Metric(
        "The same, with repeated positions", "bits with repeats", ".1f", "played_boards"
    ),
    "puzzle_accuracy": Metric("Puzzles solved", "puzzles", ".1%", "puzzles"),
    "suite_accuracy": Metric("Suite positions solved", "suite", ".1%", "positions"),
    "mean_return": Metric("Mean return", "return", ".3f", "episodes"),
    "iqm": Metric("Interquartile mean", "IQM", ".3f", "episodes"),
}
_SAMPLES = {
    "boards": "boards",
    "played_boards": "boards with repeats",
    "puzzles": "puzzles",
    "positions": "suite's positions",
}
_LABELS = {
    "action-values": "scored by {engine}",
    "best-moves": "with best moves from {engine}",
    "state-values": "with values from {engine}",
    "none": "with no labels",
}


def metric_text(key: str, result: dict[str, Any]) -> str:
    metric, (low, high) = METRICS[key], result["intervals"][key]
    interval = "no interval from so few"
    if low is not None:
        interval = f"95% interval {low:{metric.format}} to {high:{metric.format}}"
    unit = metric.sample.rpartition("_")[2]
    size = result.get(metric.sample, result[unit])  # older results count all boards alike
    return f"{result[key]:{metric.format}} ({interval}; {size:,} {unit})"


def short_text(key: str, result: dict[str, Any]) -> str:
    """Such as "56.2% ± 0.6", with the longer arm of the interval."""
    if result.get(key) is None:
        return "–"
    value, (low, high), form = result[key], result["intervals"][key], METRICS[key].format
    if low is None:
        return f"{value:{form}}"
    return f"{value:{form}} ± {max(value - low, high - value):{form}}".removesuffix("%")


def overlap_notes(result: dict[str, Any]) -> Iterator[str]:
    for sample, noun in _SAMPLES.items():
        if result.get(sample):
            seen = result[f"{sample}_seen_in_training"]
            if seen is None:
                yield f"The training data is not in this store, so the {noun} were not checked."
            else:
                yield f"{seen:,} of the {noun} were seen in training."
    if missing_count := result.get("training_datasets_missing"):
        yield (
            f"This store lacks {missing_count} of the datasets that the model and its parents "
            "trained on, so only the others were checked."
        )


def data_text(summary: dict[str, Any]) -> str:
    games = f" from {summary['games']:,} {'games' if summary['sources'] else 'generated games'}"
    labels = _LABELS[summary.get("labels", "action-values")].format(**summary)
    return f"{summary['boards']:,} boards{'' if 'records' in summary else games}, {labels}"


def rating_notes(result: dict[str, Any]) -> Iterator[str]:
    anchor = result["anchor"]
    level = f"{anchor['name']} is fixed at {anchor['elo']:g}" if anchor else "the mean is 0"
    yield f"BayesElo with 95% intervals; {level}."
    if result.get("models"):
        yield "Models do not search. When ahead, the rules steer them off repetition and stalemate."
    if test := result.get("sprt"):
        new, old = test["players"]
        finding = {
            "H1": "{new} leads {old} by more than {elo0:g} Elo",
            "H0": "{new} does not lead {old} by {elo1:g} Elo",
            None: "undecided. Allow more games",
        }[test["verdict"]].format(new=new, old=old, **test)
        yield f"SPRT: {finding} (LLR {test['llr']:.2f} after {sum(test['pairs']):,} pairs)."
    forfeits = Counter((each["player"], each["cause"]) for each in result.get("forfeits", []))
    for (player, cause), count in forfeits.items():
        yield f"{player} forfeited {count} games: {cause}."


def method_title(objective: dict[str, Any]) -> str:
    """Its name, and its kind of returns where that makes it another method."""
    returns = objective.get("return_model") or (objective.get("returns") == "none" and "no")
    return objective["name"] + (f", {returns} returns" if returns else "")


def setting_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def sweep_label(swept: dict[str, Any]) -> str:
    """Such as "buckets=8 seed=1". A key goes by its last part, unless another shares that."""
    ends, words = [key.rpartition(".")[2] for key in swept], []
    for end, (key, value) in zip(ends, swept.items(), strict=True):
        name, text = end if ends.count(end) == 1 else key, setting_text(value)
        bare = {"extends": Path(text).stem, "case": text}
        words.append(bare.get(key, f"{name}={text}"))
    return " ".join(words)

import base64
from xml.etree import ElementTree

import pytest
from scipy import stats

from tabiya.report.grids import episode_figure, policy_figure
from tabiya.report.results import RunResults
from tabiya.report.returns import return_lines


def run(level, objective, mean_return):
    spec = {"environment": {"title": level}, "objective": objective}
    origin = {"spec": spec, "train": {}, "online": {"epsilon": 0.2}, "from": None}
    point = {"step": 5, "training": {"frames": 100}, "mean_return": mean_return}
    point["intervals"] = {"mean_return": (0, 1)}
    return RunResults("name", origin, 5, None, [], [point], [], [], {}, None, [])


def elements(url, tag):
    return ElementTree.fromstring(base64.b64decode(url.partition(",")[2])).findall(f".//{{*}}{tag}")


def test_seeds_share_a_line_and_levels_and_methods_do_not():
    counted, returns = {"name": "generative", "return_model": "counted"}, [0.5, 0.6, 0.8]
    runs = [run("cue", counted, each) for each in returns]
    runs += [run("cue", {"name": "discriminative"}, 0.3), run("open", counted, 0.9)]
    charts = return_lines(runs)
    assert charts["open"] == {"generative, counted returns": [(100, 0.9, 0, 1)]}
    assert charts["cue"]["discriminative"] == [(100, 0.3, 0, 1)]
    interval = stats.ttest_1samp(returns, 0).confidence_interval()
    [point] = charts["cue"]["generative, counted returns (3 seeds)"]
    assert point == pytest.approx((100, 1.9 / 3, *interval))


def test_arrows_and_the_animation_follow_the_picture():
    picture = {"columns": 2, "tiles": [0, 1, 0, 3], "moves": [(0, 2), (2, 1)], "path": [0, 2, 3]}
    arrows = [path.get("transform") for path in elements(policy_figure(picture), "path")]
    assert arrows == ["translate(0 0) rotate(180)", "translate(0 1) rotate(90)"]
    [animation] = elements(episode_figure(picture), "animateTransform")
    assert list(dict.fromkeys(animation.get("values").split(";"))) == ["0 0", "0 1", "1 1"]

import itertools
import re
import subprocess
from pathlib import Path

import pytest
import yaml
from monitoring import ALERTS, PROMTOOL, dashboards, panel_queries

CASES = Path(__file__).with_name("alerts_test.yml")
RULES = [rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]


def promtool(*arguments):
    done = subprocess.run([PROMTOOL.require(), *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def expect(tmp_path):
    """Puts a panel's query to series that have a sample a minute, for ten minutes."""

    def check(panel, series, answers, namespace=".*"):
        query = panel_queries("4m", namespace)[panel]
        samples = [{"labels": labels, "value": value} for labels, value in answers.items()]
        case = {
            "interval": "1m",
            "input_series": [{"series": name, "values": series[name]} for name in series],
            "promql_expr_test": [
                {"expr": f"round({query}, 0.001)", "eval_time": "10m", "exp_samples": samples}
            ],
        }
        (tmp_path / "case.yml").write_text(yaml.safe_dump({"tests": [case]}))
        promtool("test", "rules", tmp_path / "case.yml")

    return check


def metrics_in(queries):
    return {name for query in queries for name in re.findall(r"tabiya_\w+", query)}


def test_alerts_fire_on_trouble_and_on_nothing_else():
    promtool("test", "rules", CASES)


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule["alert"])
def test_alert_is_seen_to_fire_with_the_labels_that_its_text_names(rule):
    fired = re.search(rf'alertname="{rule["alert"]}".*', CASES.read_text())
    assert fired, f"{CASES.name} has no case in which it fires"
    text = rule["annotations"]["summary"] + rule["annotations"]["description"]
    assert set(re.findall(r"\$labels\.(\w+)", text)) <= set(re.findall(r"(\w+)=", fired[0]))


def test_whatever_an_alert_reads_can_be_seen_on_a_dashboard():
    """The panels are tried on real runs, so this also finds a misspelt metric in a rule."""
    assert metrics_in(rule["expr"] for rule in RULES) <= metrics_in(panel_queries().values())


def test_every_panel_query_parses(tmp_path):
    rules = [{"alert": name, "expr": query} for name, query in panel_queries().items()]
    path = tmp_path / "rules.yml"
    path.write_text(yaml.safe_dump({"groups": [{"name": "panels", "rules": rules}]}))
    targets = sum(len(p["targets"]) for each in dashboards().values() for p in each["panels"])
    assert f"SUCCESS: {targets} rules" in promtool("check", "rules", path)


def test_every_panel_query_keeps_to_the_chosen_namespace():
    for name, query in panel_queries(namespace="mine").items():
        assert query.count("tabiya_") == query.count("{namespace=~'mine'"), name


def test_dashboards_do_not_replace_each_other():
    assert len({each["uid"] for each in dashboards().values()}) == len(dashboards()) > 1


@pytest.mark.parametrize("name", dashboards())
def test_panels_have_their_own_id_and_place_and_say_how_to_read_them(name):
    panels = dashboards()[name]["panels"]
    assert len({panel["id"] for panel in panels}) == len(panels)
    taken = set()
    for panel in panels:
        x, y, width, height = (panel["gridPos"][key] for key in "xywh")
        cells = set(itertools.product(range(x, x + width), range(y, y + height)))
        assert x + width <= 24 and not cells & taken, panel["title"]
        taken |= cells
        assert panel["description"] and panel["fieldConfig"]["defaults"]["unit"]
        assert panel["datasource"]["uid"] == "${datasource}"


def test_queue_that_several_services_report_is_counted_once_in_each_namespace(expect):
    series = {
        'tabiya_queue_depth{namespace="a", role="arena", instance="0"}': "60x10",
        'tabiya_queue_depth{namespace="a", role="arena", instance="1"}': "60x10",
        'tabiya_queue_depth{namespace="ab", role="arena", instance="2"}': "7x10",
        'tabiya_queue_depth{role="arena", instance="3"}': "2x10",
    }
    mine = {'{namespace="a", role="arena"}': 60}
    others = {'{namespace="ab", role="arena"}': 7, '{role="arena"}': 2}
    expect("stages/Queue depth/A", series, mine | others)
    expect("stages/Queue depth/A", series, mine, namespace="a")


def test_busy_share_is_the_mean_over_a_stages_processes(expect):
    series = {
        'tabiya_busy_seconds_total{role="labeller", instance="0"}': "0+60x10",
        'tabiya_busy_seconds_total{role="labeller", instance="1"}': "0+30x10",
        'tabiya_busy_seconds_total{role="arena", instance="2"}': "500x10",
        'tabiya_inference_busy_seconds_total{component="inference", instance="3"}': "0+30x10",
        'tabiya_inference_busy_seconds_total{component="inference", instance="4"}': "0x10",
    }
    expect("stages/Busy share/A", series, {'{role="labeller"}': 0.75, '{role="arena"}': 0})
    expect("stages/Busy share/B", series, {'{component="inference"}': 0.25})


def test_waiting_is_a_share_of_the_time_however_many_wait(expect):
    series = {
        'tabiya_actor_wait_seconds_total{instance="0"}': "0+60x10",
        'tabiya_actor_wait_seconds_total{instance="1"}': "0+30x10",
        # A trainer that was restarted after two minutes.
        'tabiya_train_data_wait_seconds_total{run="cue", instance="2"}': "0+60x2",
        'tabiya_train_data_wait_seconds_total{run="cue", instance="3"}': "_x3 0+15x7",
    }
    expect("stages/Actors waiting for the trainer/A", series, {"{}": 0.75})
    expect("stages/Trainer waiting for data/A", series, {'{run="cue"}': 0.25})


def test_batch_fill_weighs_each_batch_alike_and_not_each_server(expect):
    series = {  # each minute one batch of 512 and three of 256, for a mean of 320
        'tabiya_inference_batch_size_sum{instance="0"}': "0+512x10",
        'tabiya_inference_batch_size_count{instance="0"}': "0+1x10",
        'tabiya_inference_batch_size_sum{instance="1"}': "0+768x10",
        'tabiya_inference_batch_size_count{instance="1"}': "0+3x10",
    }
    expect("inference/Batch fill/A", series, {"{}": 320 / 512})


def test_latency_quantiles_pool_the_servers(expect):
    # Each minute one server answers 80 requests within 1 s, and the other 20 in 1 to 2 s.
    counts = {"quick": (80, 80, 80), "slow": (0, 20, 20)}
    series = {
        f'tabiya_inference_seconds_bucket{{instance="{server}", le="{bound}"}}': f"0+{count}x10"
        for server in counts
        for bound, count in zip(("1.0", "2.0", "+Inf"), counts[server], strict=True)
    }
    for target, seconds in zip("ABC", (50 / 80, 1 + 15 / 20, 1 + 19 / 20), strict=True):
        expect(f"inference/Latency/{target}", series, {"{}": seconds})

"""deploy/prometheus-rules.yaml, as promtool reads it."""

import re
import shutil
import subprocess

import pytest
import yaml
from prometheus_client import Gauge

from tests.support.installation import ROOT
from towline.sandbox.binaries import DebianPackage, fetch
from towline.telemetry import metrics

RULES = ROOT / "deploy" / "prometheus-rules.yaml"
(GROUP,) = yaml.safe_load(RULES.read_text())["groups"]
SERIES = {
    "TowlineControllerNotReady": ('towline_controller_condition{condition="Ready"', "0x20", "1x20"),
    "TowlineNoWatcher": ('towline_controller_condition{condition="Ready"', "1 stale", "1x20"),
    "TowlineParentsFailed": ('towline_parents{state="Failed"', "3x20", "0x20"),
    "TowlineQueueGrowing": ('towline_queue_age_seconds{stage="queued"', "0+60x20", "900-30x20"),
    "TowlineDeletesHeld": ('towline_held{what="deletes"', "200x20", "0x20"),
    "TowlineFieldsWouldBeErased": ('towline_held{what="parents"', "20x20", "0x20"),
    "TowlineRolloutHalted": ('towline_release_phase{phase="Halted"', "1x20", "0x20"),
    "TowlineSeveralBuilds": ('towline_builds{state="standby"', "1x20", "1x2 0x18"),
}
"""For each alert: a series, values for which it fires, and values for which it does not."""


@pytest.fixture(scope="module")
def promtool():
    """conda-forge's prometheus lacks it. Debian's has it until trixie, which packs it apart."""
    folders = (fetch(DebianPackage(name)) for name in ("prometheus", "promtool"))
    fetched = (path for folder in folders for path in folder.glob("usr/bin/promtool"))
    if not (shutil.which("promtool") or shutil.which("apt-get")):
        pytest.skip("promtool is not on the PATH, and this system has no apt-get")
    program = shutil.which("promtool") or next(fetched)

    def run(*arguments):
        done = subprocess.run([program, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return run


def test_each_alert_fires_for_its_trouble_and_not_otherwise(promtool, tmp_path):
    def case(alert, series, values, firing):
        count = {"expr": f'count(ALERTS{{alertname="{alert}", alertstate="firing"}})'}
        expected = [{"labels": "{}", "value": 1}] if firing else []
        return {
            "interval": "1m",
            "input_series": [{"series": f'{series}, controller="shop"}}', "values": values}],
            "promql_expr_test": [count | {"eval_time": "15m", "exp_samples": expected}],
        }

    assert SERIES.keys() == {rule["alert"] for rule in GROUP["rules"]}
    cases = [
        case(alert, series, values, firing)
        for alert, (series, *both) in SERIES.items()
        for values, firing in zip(both, (True, False), strict=True)
    ]
    (tmp_path / "cases.yaml").write_text(yaml.dump({"rule_files": [str(RULES)], "tests": cases}))
    promtool("check", "rules", RULES)
    promtool("test", "rules", tmp_path / "cases.yaml")


def test_the_rules_use_only_metrics_that_exist():
    gauges = (each for each in vars(metrics).values() if isinstance(each, Gauge))
    used = {name for rule in GROUP["rules"] for name in re.findall(r"towline_\w+", rule["expr"])}
    assert used <= {family.name for gauge in gauges for family in gauge.describe()}

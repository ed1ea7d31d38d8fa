"""The demo as a user runs it, with a real Prometheus looking on."""

import json
import math
import re
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path

import yaml

from testbed.process import Process, free_port, listening

CONFIG = Path(__file__).parents[2] / "config"
DASHBOARD = json.loads((CONFIG / "grafana/dashboards/streamer.json").read_text())
VARIABLES = {"$job": "streamer", "$stream": "pump-1", "$channel": "flow_m3h", "$__rate_interval": "1m"}
SHORT_RETRAIN = {"training.every": "1h", "training.first_after": "1s", "training.steps": 20, "training.values": 20_000}


def fetch(url, **query):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"{url}?{urllib.parse.urlencode(query)}", timeout=60) as response:
        return json.load(response)


class Prometheus(Process):
    """With the project's own scrape job and rules, pointed at `port`."""

    def __init__(self, program, folder, port):
        config = yaml.safe_load((CONFIG / "prometheus/prometheus.yaml").read_text())
        config["global"]["scrape_interval"] = "1s"
        config["rule_files"] = [str(CONFIG / "prometheus" / name) for name in config["rule_files"]]
        (job,) = config["scrape_configs"]
        del job["dns_sd_configs"]
        job["static_configs"] = [{"targets": [f"127.0.0.1:{port}"]}]
        (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
        self.port = free_port()
        places = [f"--config.file={folder}/prometheus.yaml", f"--storage.tsdb.path={folder}/data"]
        super().__init__([program, *places, f"--web.listen-address=127.0.0.1:{self.port}"], folder / "prometheus.log")

    def ready(self):
        return listening(self.port) and "Server is ready" in self.log

    def has_data(self, query):
        query = re.sub(r"\$\w+", lambda variable: VARIABLES[variable[0]], query)
        results = fetch(f"http://127.0.0.1:{self.port}/api/v1/query", query=query)["data"]["result"]
        return any(math.isfinite(float(result["value"][1])) for result in results)


def dashboard_queries():
    yield from (target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", ()))
    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            yield f"count by ({label}) ({series}) unless on ({label}) vector(1)"  # those that have the label


def test_the_demo_forecasts_retrains_and_fills_the_dashboard(start_daemon, config, topics, find_program, tmp_path):
    demo = start_daemon(SHORT_RETRAIN, "demo", "--port", 0, wait=False)
    with Prometheus(find_program("prometheus"), tmp_path, demo.port) as prometheus:
        page = demo.wait_until(lambda: re.search(r"http://127\.0\.0\.1:\d+", demo.log), "the page's address")[0]
        demo.wait_until(lambda: demo.metric("streamer_retrains_total"), "a retrain")
        empty = list(dashboard_queries())
        assert len(empty) > 30

        def all_have_data():
            empty[:] = [query for query in empty if not prometheus.has_data(query)]
            return not empty

        try:
            demo.wait_until(all_have_data, "data for every query")
        finally:
            assert not empty

    check = [find_program("promtool"), "check", "metrics"]
    lint = subprocess.run(check, input=demo.get("/metrics")[1], capture_output=True, text=True)
    assert lint.returncode == 0, lint.stdout + lint.stderr
    assert demo.metric("streamer_skill_ratio") > 0.1
    demo.wait_until(lambda: fetch(f"{page}/api/streams")["streams"] == 24, "the plant on the page")
    assert fetch(f"{page}/api/models")["rounds"][0]["verdict"] in ("promoted", "refused")

    # The table has no skill until it has looked in a checkpoint, which a quick retrain does not wait for.
    figure = r"-?\d+\.\d\d"
    row = re.compile(rf"pump-1 +flow_m3h +{figure} +{figure} +{figure} to {figure} +-?\d+%")
    demo.wait_until(lambda: row.search(demo.log), "a full row of the table")
    printed = len(demo.log)
    assert demo.stop() == 0
    assert row.search(demo.log, printed)
    assert "Traceback" not in demo.log
    assert config["kafka.input_topic"] not in topics.partitions()


def test_the_simulator_runs_alone_and_sends_history_only_to_an_empty_topic(run_streamer, config, topics):
    for _ in range(2):
        assert run_streamer("simulate", "--seconds", 0.1).returncode == 0
    pump = [record for record in topics.consume(config["kafka.input_topic"]) if record.key == b"pump-1"]
    times = [record.json()["timestamp"] for record in pump if record.value.endswith(b"}")]
    assert 1190 < len(times) < 1500
    assert times == sorted(times)

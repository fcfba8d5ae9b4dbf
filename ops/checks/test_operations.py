import json
import os
import re
import socket
import subprocess
import tempfile
import time
import urllib.parse
import urllib.request
from pathlib import Path

import grpc
import pytest

BIN = os.environ["CLOSEDTS_BIN"]
OPS = Path(__file__).parent.parent


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return result


def free_port(kind=socket.SOCK_STREAM):
    with socket.socket(socket.AF_INET, kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def get(port, path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://127.0.0.1:{port}{path}", timeout=10) as response:
            return response.read().decode()
    except OSError:
        return None


class Cluster:
    def __init__(self, folder):
        self.folder, self.processes, self.http = folder, [], []

    def spawn(self, *command):
        self.processes.append(subprocess.Popen(command, cwd=self.folder, stdin=subprocess.PIPE))

    def run(self, *command, **options):
        done = subprocess.run(
            command, cwd=self.folder, capture_output=True, text=True, timeout=120, **options
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def start(self, size, *, settings="", listen="127.0.0.1", host="127.0.0.1", name="node-{}"):
        nodes = range(1, size + 1)
        if not (self.folder / "ca.crt").exists():
            self.run(BIN, "certs", "--out", ".", *map(str, nodes))
        ports = {node: free_port(socket.SOCK_DGRAM) for node in nodes}
        peers = [
            f'[[peers]]\nnode_id = {n}\naddress = "{host}:{ports[n]}"\nname = "{name.format(n)}"'
            for n in nodes
        ]
        for node in nodes:
            self.http.append(free_port())
            own = f'node_id = {node}\nlisten = "{listen}:{ports[node]}"\nhttp = "127.0.0.1:{self.http[-1]}"'
            files = f'api_socket = "{node}.sock"\ntls = {{ ca = "ca.crt", cert = "node-{node}.crt", key = "node-{node}.key" }}'
            (self.folder / f"{node}.toml").write_text("\n".join([own, files, settings, *peers]))
            self.spawn(BIN, "run", "--supervised", "--config", f"{node}.toml")
        for port in self.http:
            eventually(lambda port=port: links_up(port) == 2 * (size - 1))

    def load(self, *options):
        configs = [f"--config={node}.toml" for node in range(1, len(self.http) + 1)]
        self.spawn(BIN, "load", "--duration=5m", *configs, *options)
        eventually(lambda: "closedts_group_lag_seconds" in get(self.http[0], "/metrics"))


def links_up(port):
    return len(re.findall(r"^closedts_peer_connected.* 1$", get(port, "/metrics") or "", re.M))


@pytest.fixture
def cluster():
    with tempfile.TemporaryDirectory() as folder:
        cluster = Cluster(Path(folder))
        try:
            yield cluster
        finally:
            for process in reversed(cluster.processes):
                with process:
                    process.kill()


def test_prometheus_scrapes_a_loaded_cluster_and_every_query_has_data(cluster):
    cluster.start(3, settings='cluster = "load-checks"')
    cluster.load("--ranges=3000")
    cluster.run("promtool", "check", "metrics", input=get(cluster.http[0], "/metrics"))
    targets = [f"127.0.0.1:{port}" for port in cluster.http]
    config = {
        "global": {"scrape_interval": "1s"},
        "rule_files": [str(OPS / "prometheus/alerts.yml")],
        "scrape_configs": [{"job_name": "closedts", "static_configs": [{"targets": targets}]}],
    }
    (cluster.folder / "prometheus.yml").write_text(json.dumps(config))
    port = free_port()
    cluster.spawn(
        "prometheus",
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address=127.0.0.1:{port}",
    )

    def has_data(query):
        query = query.replace("$instance", ".+").replace("$__rate_interval", "1m")
        answer = get(port, "/api/v1/query?" + urllib.parse.urlencode({"query": query}))
        return answer and any(
            row["value"][1] != "NaN" for row in json.loads(answer)["data"]["result"]
        )

    panels = json.loads((OPS / "grafana/closedts.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    alerted_on = re.findall(r"closedts_\w+", (OPS / "prometheus/alerts.yml").read_text())
    assert queries and alerted_on
    for query in queries + alerted_on:
        print(query)
        eventually(lambda query=query: has_data(query))


def test_each_alert_has_a_test_and_a_runbook_entry():
    for alert in re.findall(r"alert: (\w+)", (OPS / "prometheus/alerts.yml").read_text()):
        assert f"alertname: {alert}" in (OPS / "prometheus/alerts_test.yml").read_text()
        assert f"## {alert}" in (OPS.parent / "docs/runbook.md").read_text()


def test_the_status_page_in_chromium(cluster):
    markup = "<img src=x onerror=document.write(6*7)>"
    cluster.start(2, settings=f'cluster = "load-{markup}"\npolicies."{markup}".lag = "1s"')
    cluster.load("--ranges=10", "--ids=dense", "--write-rate=0")

    def render(range_id):
        flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --disable-background-networking --disable-component-update --no-proxy-server --dump-dom"
        sandbox = ["--no-sandbox"] if os.geteuid() == 0 else []
        url = f"http://127.0.0.1:{cluster.http[0]}/?" + urllib.parse.urlencode({"range": range_id})
        return cluster.run(
            "chromium", *flags.split(), *sandbox, f"--user-data-dir={cluster.folder}/profile", url
        )

    eventually(lambda: "Nothing holds it back" in render(2))
    page = render(f'">{markup}')
    assert "A range id is a whole number" in page and "<td>connected</td>" in page
    assert page.count("&lt;img src=x") >= 4
    assert "<img" not in re.sub(r'value="[^"]*"', "", page)
    assert set(re.findall(r'href="([^"]*)"', page)) == {"data:,", "metrics"}


def test_certificates_from_openssl_over_ipv6(cluster):
    def openssl(command):
        cluster.run("openssl", *command.split())

    def issue(name, issuer, extensions):
        signer = f"-CA {issuer}.crt -CAkey {issuer}.key" if issuer else ""
        added = " ".join(f"-addext {extension}" for extension in extensions)
        openssl(
            f"req -config /dev/null -x509 -key {name}.key -subj /CN={name} -days 2 {signer} {added} -out {name}.crt"
        )

    def join(target, *names):
        text = "".join((cluster.folder / f"{name}.crt").read_text() for name in names)
        (cluster.folder / f"{target}.crt").write_text(text)

    for name in ("root", "other-root", "middle", "node-1"):
        openssl(f"genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out {name}.key")
    openssl("ecparam -genkey -name secp384r1 -out node-2.key")
    openssl("genrsa -traditional -out node-3.key 2048")
    for name, issuer in (("root", None), ("other-root", None), ("middle", "root")):
        issue(name, issuer, ["basicConstraints=critical,CA:TRUE"])
    for node, issuer in ((1, "middle"), (2, "root"), (3, "other-root")):
        issue(
            f"node-{node}",
            issuer,
            [f"subjectAltName=DNS:db{node}.example", "extendedKeyUsage=serverAuth,clientAuth"],
        )
    join("node-1", "node-1", "middle")
    join("ca", "root", "other-root")
    kinds = [
        re.findall("BEGIN (.*KEY)", (cluster.folder / f"node-{n}.key").read_text())
        for n in (1, 2, 3)
    ]
    assert kinds == [["PRIVATE KEY"], ["EC PRIVATE KEY"], ["RSA PRIVATE KEY"]]
    cluster.start(3, listen="[::1]", host="[::1]", name="db{}.example")


def test_peers_by_host_name(cluster):
    cluster.start(2, host="localhost")
    status = json.loads(cluster.run(BIN, "status", "--config=1.toml", "--json"))
    assert status["peers"][0]["address"].startswith("localhost:")


def test_systemd_accepts_the_unit(cluster):
    unit = (OPS / "systemd/closedts.service").read_text().replace("/usr/local/bin/closedts", BIN)
    (cluster.folder / "closedts.service").write_text(unit)
    verify = ["systemd-analyze", "verify", cluster.folder / "closedts.service"]
    assert subprocess.run(verify, capture_output=True, check=True).stderr == b""


def test_the_unit_keeps_the_sockets_folder_when_it_stops():
    unit = (OPS / "systemd/closedts.service").read_text()
    assert re.findall(r"^RuntimeDirectoryPreserve=(.*)$", unit, re.M) == ["yes"]


def test_grpcio_needs_only_its_authority_set(cluster):
    cluster.start(1)

    def health(*options):
        with grpc.insecure_channel(f"unix:{cluster.folder}/1.sock", options) as channel:
            return channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=60)

    eventually((cluster.folder / "1.sock").exists)
    assert health(("grpc.default_authority", "localhost")) == b"\x08\x01"  # Serving.
    with pytest.raises(grpc.RpcError):
        health()

import re
import signal
import socket
import subprocess
import sys
from types import SimpleNamespace

import httpx
import pytest

from verosim.cli.main import main
from verosim.server.http_server import create_listener, list_allowed_hosts


def test_serve_listens_on_loopback_until_sigint(sample_index):
    command = [sys.executable, "-m", "verosim", "serve", sample_index.path, "--port", "0", "--facet", "language"]
    command += ["--timeout", "120.5"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = next(line for line in process.stderr if "serving" in line)
            with httpx.Client(base_url=re.search(r"http://127\.0\.0\.1:\d+", line)[0], trust_env=False) as client:
                assert client.get("/api/stats").json()["facets"] == ["language"]
                assert client.get("/api/stats").json()["limits"]["timeout_seconds"] == 120.5
                assert client.get("/", headers={"host": "other.test"}).status_code == 421
            process.send_signal(signal.SIGINT)
            assert (process.wait(30), process.stderr.read()) == (0, "")
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--port", "0", "--facet", "yaer"], "did you mean 'year'"),
        (["--port", "70000"], "port must"),
        (["--port", "0", "--timeout", "-1"], "timeout must"),
    ],
)
def test_serve_exits_on_invalid_option(sample_index, capsys, arguments, message):
    assert main(["serve", str(sample_index.path), *arguments]) == 1
    assert message in capsys.readouterr().err


def test_list_allowed_hosts_adds_only_machine_hostname_for_network_address():
    listener = SimpleNamespace(getsockname=lambda: ("0.0.0.0", 8000))
    assert list_allowed_hosts(listener, "0.0.0.0", []) == ["0.0.0.0", socket.gethostname()]
    assert "*" in list_allowed_hosts(listener, "0.0.0.0", ["*"])


def test_serve_reports_port_in_use(sample_index, capsys):
    with create_listener("127.0.0.1", 0) as listener:
        port = listener.getsockname()[1]
        assert main(["serve", str(sample_index.path), "--port", str(port)]) == 1
    assert f"port {port}: Address already in use" in capsys.readouterr().err


def test_serve_reports_missing_extra_and_presentation_imports_without_it():
    script = (
        "import sys; sys.modules['fastapi'] = None; import verosim.search.presentation;"
        "from verosim.cli.main import main; sys.exit(main(['serve', 'idx']))"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (process.returncode, 'pip install ".[serve]"' in process.stderr) == (1, True)

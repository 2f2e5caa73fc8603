"""`graphport view`, with the real Netron on the loopback address."""

import http.client
import re
import socket
import sys
from pathlib import Path

import netron
import pytest

NET = "g (float[2] x) => (float[2] y) { y = Relu(x) }"


@pytest.fixture
def opened(monkeypatch):
    """The addresses that a browser was asked to open. The command returns at once, with its server running."""
    addresses = []
    monkeypatch.setattr("webbrowser.open", addresses.append)
    monkeypatch.setattr(netron, "wait", lambda: None)
    yield addresses
    netron.stop()


def fetch(shown, path):
    connection = http.client.HTTPConnection("127.0.0.1", int(re.search(r"127\.0\.0\.1:(\d+)", shown)[1]))
    connection.request("GET", path)
    with connection.getresponse() as response:
        return response.read()


def test_the_browser_gets_the_model(command, opened):
    done = command("view in.onnx", NET)
    assert fetch(done.out, "/data/in.onnx") == Path("in.onnx").read_bytes()
    (address,) = opened
    assert address in done.out


def test_a_saved_model_is_served_from_its_folder(command, opened):
    Path("saved").mkdir()
    Path("saved/saved_model.pb").write_bytes(b"graph")
    assert fetch(command("view saved --no-browser").out, "/data/saved_model.pb") == b"graph"
    assert opened == []


def test_a_port_that_is_taken(command, opened):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = command(f"view in.onnx --port {taken.getsockname()[1]}", NET)
    assert done.status == 2
    assert "--port" in done.err


def test_what_is_missing_is_named(command, monkeypatch):
    assert "absent.onnx does not exist" in command("view absent.onnx").err
    monkeypatch.setitem(sys.modules, "netron", None)
    done = command("view in.onnx", NET)
    assert done.status == 2
    assert "pip install netron" in done.err

"""The report page, driven in headless Chromium where that and its driver are installed."""

import os
import shutil

import pytest

import graphport
from graphport.report import drawing
from graphport.rules import rule
from support import parse

NET = """g (float[1,4,4,2] x, float[2,2,1,1] W, float[2,1,1] S, float[2,2,3,3] V)
        => (float[1,2,2,2] y, float[1,2,2,2] z) {
    [to_planes] t = Transpose<perm = [0, 3, 1, 2]>(x)
    [conv1] c = Conv(t, W)
    [scale1] m = Mul(c, S)
    [relu] r = Relu(m)
    [conv3] d = Conv(r, V)
    [scale3] y = Mul(d, S)
    [tanh7] z = Tanh(d)
}"""
HOSTILE = "</script><img src=x onerror=\"document.title='taken'\"><!-- {data}"


@pytest.fixture(scope="module")
def browser():
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("needs chromium and chromedriver")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = program
    quiet = "background-networking component-update sync quic gpu".split()
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in [
        "headless",
        "window-size=1400,900",
        *(f"disable-{word}" for word in quiet),
        *["no-sandbox"] * is_root,
    ]:
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


@pytest.fixture
def show(browser, tmp_path):
    def open_report(model=None, **keywords):
        if model is not None:
            graphport.convert(model, tmp_path / "out.onnx", report=tmp_path / "report.html", **keywords)
        browser.get((tmp_path / "report.html").as_uri())
        assert browser.get_log("browser") == []
        return lambda selector: browser.find_elements("css selector", selector)

    return open_report


def names(boxes):
    return [box.find_elements("tag name", "text")[1].get_attribute("textContent") for box in boxes]


def test_changes_are_marked_and_a_node_tells_its_sources(show):
    find = show(parse(NET))
    assert "Verified against" in find("#verdict")[0].text
    assert names(find("#before .changed")) == ["conv1", "scale1"]
    assert names(find("#after .changed")) == ["conv1"]
    find("#after .changed")[0].click()
    assert names(find("#before .related")) == ["conv1", "scale1"]
    assert "scale1" in find("#details")[0].text


def test_search_and_lists_lead_to_the_reasons(show):
    find = show(parse(NET), verify=False)
    find("#search")[0].send_keys("transpose")
    assert find("#matches")[0].text == "1 of 2"
    assert "stands between input 'x' and Conv 'conv1'" in find("#details")[0].text
    next(row for row in find("tr.link") if "also read by Tanh 'tanh7'" in row.text).click()
    assert names(find("#after .box.chosen")) == ["scale3"]


def test_names_from_the_model_stay_text(show, browser):
    model = parse(NET)
    model.graph.node[-1].name = HOSTILE
    find = show(model, verify=False)
    find("#search")[0].send_keys("onerror")
    assert HOSTILE in find("#details")[0].text
    assert find("img") == []
    assert browser.title != "taken"


def test_a_mismatch_gets_its_page_but_no_model(show, own_rules, tmp_path):
    @rule("Relu", exact=True)
    def forget_relu(node):
        return node.input(0)

    with pytest.raises(graphport.VerificationError):
        show(parse(NET))
    assert "--skip forget_relu" in show()("#verdict.mismatch")[0].text
    assert not (tmp_path / "out.onnx").exists()


def test_boxes_do_not_overlap_and_edges_run_down():
    edges = [(0, 1), (1, 2), (0, 3), (2, 4), (3, 4), (0, 4), (5, 6)]
    places, bends = drawing.draw(8, edges)
    assert all(places[start][1] < places[end][1] for start, end in edges)
    assert all(abs(a[0] - b[0]) >= 0.99 for i, a in enumerate(places) for b in places[:i] if a[1] == b[1])
    assert len(bends.get((0, 4), [])) == 2 * drawing.has_layout_engine()

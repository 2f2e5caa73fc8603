"""The report page, driven in headless Chromium where that and its driver are installed."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys

import graphport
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
    script = "return arguments[0].map((box) => box.lastChild.textContent)"
    return boxes[0].parent.execute_script(script, boxes) if boxes else []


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
    miss = next(row for row in find("#lists tr") if "also read by Tanh 'tanh7'" in row.text)
    miss.find_element("tag name", "a").click()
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


def test_a_rule_leads_to_the_nodes_that_it_rewrote(show):
    find = show(parse(NET), verify=False)
    next(link for link in find("#lists a") if link.text == "fold_affine_backward").click()
    assert names(find("#before .found")) == ["scale1"]


def test_of_the_nodes_of_one_layer_the_folded_one_is_marked(show, tmp_path):
    """TFLite's convolution is read with a Transpose on its input, which stays, and one on its kernel."""
    model = parse("""g (float[1,4,4,2] x, float[3,2,2,2] W) => (float[1,3,3,3] y) {
        t = Transpose<perm = [0, 3, 1, 2]>(x)
        c = Conv(t, W)
        y = Transpose<perm = [0, 2, 3, 1]>(c)
    }""")
    graphport.convert(model, tmp_path / "net.tflite", verify=False)
    find = show(tmp_path / "net.tflite", verify=False)
    (folded,) = find("#before .changed")
    folded.click()
    assert "float32[3,2,2,2]" in find("#details")[0].text
    assert "float32[1,4,4,2]" not in find("#details")[0].text


def test_a_large_graph_can_be_searched_dragged_and_zoomed(show, browser):
    blocks = "".join(f"[tanh{i}] t{i} = Tanh(v{i}) [add{i}] v{i + 1} = Add(t{i}, v{i}) " for i in range(2500))
    find = show(parse(f"g (float[2] v0) => (float[2] v2500) {{ {blocks} }}"), verify=False)
    assert len(find(".box")) < 100  # only those in view are drawn
    find("#search")[0].send_keys("add2400")
    assert names(find("#after .box.chosen")) == names(find("#before .box.related")) == ["add2400"]
    near = names(find("#after .box"))
    ActionChains(browser).drag_and_drop_by_offset(find("#after .graph")[0], 0, -200).perform()
    assert names(find("#after .box"))[0] in near[3:]
    find("#smaller")[0].click()
    assert len(find("#after .box")) > len(near)
    find("#after .graph")[0].send_keys(Keys.END)
    assert names(find("#after .box"))[-1] == "v2500"

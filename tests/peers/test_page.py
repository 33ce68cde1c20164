"""The profile's page, in headless Chromium."""

import html
import json
import re
import subprocess

import pytest
from onnx.helper import make_node

import ebb
from bench import models
from small_models import saved, small_model

# Runs after the page's own script, and leaves what it saw in the document.
PROBE = """<script>
const all = selector => [...document.querySelectorAll(selector)];
const column = index => all("#nodes tbody tr").map(row => row.cells[index].textContent);
const click = heading => all("#nodes button").find(b => b.textContent === heading).click();
const seen = {byTime: column(0), dots: all("#roofline circle").length,
              bars: all("#memory rect").length, images: document.images.length,
              broken: /NaN|Infinity|undefined/.test(document.querySelector(".charts").innerHTML)};
click("#"); seen.descending = column(0);
click("#"); seen.names = column(1);
document.body.appendChild(document.createElement("output")).textContent = JSON.stringify(seen);
</script>"""


def look_at(page):
    page.write_text(page.read_text() + PROBE)
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--dump-dom"]
    command = ["chromium", *flags, f"--user-data-dir={page.parent / 'chromium'}", page.as_uri()]
    document = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
    seen = json.loads(html.unescape(re.search("<output>(.*)</output>", document, re.DOTALL)[1]))
    assert not seen["broken"]
    return seen


@pytest.fixture
def page(tmp_path):
    return tmp_path / "page.html"


def test_charts_and_sorting(cli, page):
    report = json.loads(
        cli("profile", models.path("resnet18"), "--seconds", 0, "--json", "--html", page).stdout
    )
    nodes, seen = report["nodes"], look_at(page)
    times = [nodes[int(index)]["seconds"] for index in seen["byTime"]]
    assert times == sorted((node["seconds"] for node in nodes), reverse=True)
    assert seen["descending"] == [str(index) for index in reversed(range(len(nodes)))]
    assert seen["dots"] == sum(node["flops"] > 0 for node in nodes)
    assert seen["bars"] == len(report["events"])


def test_markup_in_a_name_stays_text(cli, page):
    name = """</script><!--<img src=x onerror="document.body.remove()">&amp;'"""
    model = small_model([make_node("Exp", ["x"], ["y"], name=name)], {"x": ("f4", [9])})
    cli("profile", saved(model, page.parent), "--seconds", 0, "--html", page)
    seen = look_at(page)
    assert (seen["names"], seen["images"]) == ([name], 0)


def test_an_empty_profile(page):
    with ebb.profile() as profile:
        pass
    profile.save_html(page)
    assert look_at(page)["names"] == []

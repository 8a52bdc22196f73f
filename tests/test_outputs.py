"""JUnit, Markdown, CSV and the HTML report, with a user's hostile names in them."""

import csv
import os
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from conftest import ROOT, write

import repro

NAME = "=[red]<img src=x onerror=alert(1)>|é"
METRIC = "@<b>bold</b>$\\x$ [/red]"
HOSTILE = f"""
import builder
from repro import Experiment, Threshold

fit = builder.fit(epochs=4, validation_split=0.2, metrics={{{METRIC!r}: lambda outputs, targets: outputs.abs()}})
experiment = Experiment(fit, thresholds=[Threshold({METRIC!r}, at_most=-1)])
"""
CRASHING = r"""
import builder
from repro import Experiment

def data():
    raise ValueError("<script>\x1b[2J\0]]>")

experiment = Experiment(builder.fit(data=data))
"""


@pytest.fixture
def run():
    return repro.run("manual_gradient", write(f"{NAME}.py", HOSTILE), write("crash.py", CRASHING), seeds=3, jobs=1)


def test_the_terminal_shows_text_as_text(cli, run):
    shown = cli("show").out
    assert NAME in shown and "[/red]" in shown and "\x1b" not in shown


def test_junit(cli, run):
    assert cli("show", "--junit", "out/junit.xml").status == 1
    suite = ElementTree.parse("out/junit.xml").find("testsuite")
    assert [suite.get(count) for count in ("tests", "failures", "errors")] == ["3", "1", "1"]
    passed, differs, crashed = suite
    assert passed.find("failure") is None and differs.get("name") == NAME
    assert "off the threshold" in differs.find("failure").get("message")
    assert "crash.py:6" in crashed.find("error").get("message")


def test_an_inconclusive_run_fails_in_junit(cli):
    cli("run", "manual_gradient", "--epochs", 2, "--junit", "junit.xml")
    assert ElementTree.parse("junit.xml").find(".//failure").get("type") == "inconclusive"


def test_markdown_is_appended_and_inert(cli, run):
    from markdown_it import MarkdownIt

    write("summary.md", "earlier step")
    cli("show", "--markdown", "summary.md")
    page = MarkdownIt("commonmark").enable("table").render(Path("summary.md").read_text())
    assert page.startswith("<p>earlier step</p>") and page.count("<table>") == 2
    assert not any(tag in page for tag in ("<img", "<b>", "<script"))


def test_csv_has_every_measurement_and_no_formula(cli, run):
    cli("show", "--csv", "all.csv")
    rows = list(csv.DictReader(Path("all.csv").read_text().splitlines()))
    assert len(rows) == 21 * 2 + 3 * 4 * 4
    assert {row["experiment"] for row in rows} == {"manual_gradient", f"'{NAME}"}
    assert not any(row["metric"].startswith("@") for row in rows)
    assert float(rows[0]["value"]) == pytest.approx(0.529374, abs=1e-6)


def test_the_report_marks_the_first_miss(cli):
    for rate, marked in ((0.3, False), (0.5, True)):
        cli("run", "manual_gradient", "--lr", rate)
        page = Path(cli("report").out.strip()).read_text()
        assert ("first miss" in page, 'class="first-miss"' in page) == (marked, marked)


@pytest.fixture(scope="module")
def browser():
    webdriver = pytest.importorskip("selenium.webdriver")
    chromium, driver = shutil.which("chromium") or shutil.which("google-chrome"), shutil.which("chromedriver")
    if not chromium or not driver:
        pytest.skip("needs Chromium and its driver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    quiet = [
        "disable-background-networking",
        "disable-component-update",
        "disable-sync",
        "disable-quic",
        "no-first-run",
    ]
    for flag in ["headless", "disable-gpu", *quiet, *["no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


@pytest.mark.parametrize(
    ("width", "scheme", "background"), [(360, "dark", "18, 20, 23"), (1280, "light", "255, 255, 255")]
)
def test_the_report_in_a_browser(browser, run, width, scheme, background):
    screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    browser.execute_cdp_cmd(
        "Emulation.setEmulatedMedia", {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
    )
    for stored, text in ((repro.load(ROOT / "results" / "reference"), "0.09100105223404244"), (run, NAME)):
        browser.get(stored.report("report.html").absolute().as_uri())
        browser.execute_script("document.querySelectorAll('details').forEach(details => details.open = true)")

        def page(expression):
            return browser.execute_script(f"return {expression}")

        assert text in page("document.body.innerText")
        assert page("document.documentElement.scrollWidth") <= width
        assert background in page("getComputedStyle(document.body).backgroundColor")
        assert page("performance.getEntriesByType('resource').length + document.scripts.length") == 0
        assert page("[...document.images].every(image => image.naturalWidth > 0)")
        assert page("[...document.querySelectorAll('svg')].filter(chart => chart.getBBox().width > 100).length") > 2
        assert browser.get_log("browser") == []

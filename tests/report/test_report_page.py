"""The HTML report, in Chromium. One test drives one browser, since each costs seconds to start."""

import json
import re

import pytest
from browser import chromium, set_scheme
from made_up import changed, content, hostile_result, result, size

from largetensor.commands.report import overview_of
from largetensor.report.page import page

ENTER, TAB, RIGHT, DOWN = "\ue007", "\ue004", "\ue014", "\ue015"
DAMAGED = size("wrong", 2**33, label="past 2^32", tensor="output 0")
DAMAGED |= {"wrong": [[2**31, 2**32]], "unwritten": [[3 * 2**31, 2**33]]}
FAILURE = result("take-rows", "wrong", backend="jax", cause="reads wrap", sizes=[DAMAGED])
FAILURE = changed(
    FAILURE, command="largetensor run take-rows", reproducer="if 1 < 2:\n    print('&')\n"
)
FAILURE = changed(FAILURE, predicted_bytes=2**34, seconds=900, kernel_seconds=700)
# The least contrast of any text against the nearest background behind it, by WCAG's formula.
LEAST_CONTRAST = """
const light = (colour) => {
  const [r, g, b] = colour.match(/[\\d.]+/g).map((v) => ((v / 255 + 0.055) / 1.055) ** 2.4);
  return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
};
const ground = (e) => {
  const colour = getComputedStyle(e).backgroundColor;
  return colour.endsWith(", 0)") ? ground(e.parentElement) : colour;
};
const texts = [...document.querySelectorAll("main *")].filter((e) => e.firstChild?.data?.trim());
const ratios = texts.map((e) => light(getComputedStyle(e).color) / light(ground(e)));
return [Math.min(...ratios.map((r) => Math.max(r, 1 / r))), light(ground(document.body))];
"""


def many(count):
    backends = ("jax", "numpy", "torch", "cupy")
    return [result(f"op{i // 4 % 400}-v{i}", backend=backends[i % 4]) for i in range(count)]


class Page:
    def __init__(self, browser, path, results, baseline):
        overview = overview_of([content(results)], content(baseline))
        path.write_text(page(overview), "utf-8")
        self.browser, self.run = browser, browser.execute_script
        browser.get(path.as_uri())

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def texts(self, selector):
        return self.run(
            "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector
        )

    def press(self, keys):
        self.browser.switch_to.active_element.send_keys(keys)
        return self.browser.switch_to.active_element


def the_answer_comes_first(shown):
    assert (
        shown.find("h1").text
        == "1 silently wrong, 1 crashed (1 new); only 20,003 of 20,004 cases reached"
    )
    assert shown.texts(".tile b") == ["2", "1", "1"]
    assert shown.find(".tiles").rect["y"] < 300 < shown.find("#grid").rect["y"]
    assert re.search(r"Fixed \(1\)\s+op0-v0 was wrong", shown.texts("#changes")[0])
    assert "need up to 16 GiB ran in at most 1 MiB" in shown.find("#memory").text
    assert shown.texts("#slowest tbody tr:first-child > *")[:3] == [
        "take on jax 1 case",
        "900.0 s",
        "700.0 s",
    ]


def a_failure_has_its_picture(shown):
    strip = shown.find(".strip")

    def share(selector):
        box = strip.find_element("css selector", selector).rect
        left = (box["x"] - strip.rect["x"]) / strip.rect["width"]
        return pytest.approx([left, left + box["width"] / strip.rect["width"]], abs=0.005)

    assert share(".wrong") == [0.25, 0.5]
    assert share(".unwritten") == [0.75, 1]
    assert shown.texts(".boundary") == ["2^32", "2^31"]
    assert share(".boundary").expected[1] == pytest.approx(0.5, abs=0.005)
    assert "wrong within [2^31, 2^32); unwritten within" in strip.accessible_name
    parts = (".strip", ".strip .wrong", ".strip .unwritten")
    textures = [shown.find(each).value_of_css_property("background-image") for each in parts]
    assert len({each.partition("(")[0] for each in textures}) == 3


def the_reproducer_is_copied(shown):
    permissions = {"permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"]}
    shown.browser.execute_cdp_cmd("Browser.grantPermissions", permissions)
    for name in ("command", "reproducer"):
        shown.find(f"[aria-label='Copy the {name}']").send_keys(ENTER)
        assert shown.run("return navigator.clipboard.readText()") == getattr(FAILURE, name)


def it_reads_in_light_and_dark(shown):
    for scheme in ("light", "dark"):
        set_scheme(shown.browser, scheme)
        contrast, brightness = shown.run(LEAST_CONTRAST)
        assert (contrast >= 4.5, brightness > 0.5) == (True, scheme == "light")
    assert {"✗ wrong, new", "○ not run", "! known"} < set(shown.texts("#grid button"))


def it_works_by_keyboard(shown):
    assert shown.press("/").get_attribute("id") == "search"
    shown.press("op39")
    assert shown.texts("#grid tbody th") == ["op39", *(f"op39{i}" for i in range(10))]
    assert shown.press(TAB * 4).accessible_name.startswith("op39 on cupy")
    assert shown.press(DOWN + RIGHT).accessible_name.startswith("op390 on jax")
    assert shown.press(ENTER).text == "Cases of op390 on jax, cpu, mocked"
    assert shown.press(TAB + ENTER).accessible_name.startswith("op390 on jax")


def it_filters_quickly(shown):
    shown.find("[data-show=new]").click()
    assert shown.texts("#list code") == ["take-rows"]
    shown.find("#reset").click()
    shown.find("#backend").send_keys("t")
    assert shown.texts("#grid thead th") == ["Operator", "torchcpu, mocked"]
    assert shown.find("#matches").text.startswith("5,000 of 20,004 cases, in 400 operators")
    shown.find("#more-operators").click()
    assert len(shown.texts("#grid tbody tr")) == 200
    shown.find("#reset").click()
    assert shown.run("return document.querySelectorAll('*').length") < 2000


def foreign_text_stays_text(shown):
    assert shown.run("return [window.hit, document.images.length, document.scripts.length]") == [
        None,
        0,
        2,
    ]
    for place in (
        "#causes",
        "#changes",
        "#grid thead",
        "#grid tbody",
        "#list pre",
        "figcaption",
        "#memory",
        "#slowest",
    ):
        assert "</script><img src=x" in shown.texts(place)[0]
    assert "\\x00\\x1b[31m\\ud800" in shown.texts("#list pre")[0]


def test_the_page_in_chromium(tmp_path):
    old = result("sum-flat", "crashed")
    results = [
        *many(20_000),
        old,
        FAILURE,
        result("abs", "not_run"),
        result("mean", "wrong", known=True),
    ]
    with chromium() as browser:
        shown = Page(
            browser, tmp_path / "a.html", results, [old, changed(results[0], verdict="wrong")]
        )
        the_answer_comes_first(shown)
        a_failure_has_its_picture(shown)
        the_reproducer_is_copied(shown)
        it_reads_in_light_and_dark(shown)
        it_works_by_keyboard(shown)
        it_filters_quickly(shown)
        assert shown.run("return performance.getEntriesByType('resource')") == []
        foreign_text_stays_text(Page(browser, tmp_path / "b.html", [hostile_result()], []))
        assert (
            Page(browser, tmp_path / "c.html", [], []).find("h1").text
            == "Nothing ran at a large size"
        )
        assert browser.get_log("browser") == []


def test_the_page_refers_to_nothing_outside():
    text = page(overview_of([content([FAILURE])], None))
    assert not re.findall(r"""(?:src|href)=["'](?!#|data:)|url\(|@import|https?:""", text)
    assert "default-src 'none'" in text


def test_a_small_output_is_drawn_at_its_own_length():
    small = DAMAGED | {"wrong": [[0, 8]], "unwritten": []}
    small["mismatch"] = {"tensor": "output 0", "shape": [4, 16]}
    text = page(overview_of([content([changed(FAILURE, sizes=[small])])], None))
    (row,) = json.loads(re.search(r'application/json">(.*)</script>', text)[1])["rows"]
    assert row[-1]["strips"][0]["length"] == 64

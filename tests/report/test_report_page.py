"""The HTML report, in Chromium. One test drives one browser, since each costs seconds to start."""

import json
import re
import time
from pathlib import Path

import pytest
from browser import chromium, set_scheme, set_screen
from made_up import HOSTILE, a_scan, changed, content, hostile_result, result, size

from largetensor.commands.report import overview_of
from largetensor.report.page import page
from largetensor.report.reading import read_results
from largetensor.report.text import visible

GIB, MIB = 2**30, 2**20
ENTER, TAB, DOWN = "\ue007", "\ue004", "\ue015"
DAMAGED = size("wrong", 2**33, label="past 2^32", tensor="output 0")
DAMAGED |= {"wrong": [[2**31, 2**32]], "unwritten": [[3 * 2**31, 2**33]]}
FAILURE = result("take-rows", "wrong", backend="jax", cause="reads wrap", sizes=[DAMAGED])
FAILURE = changed(
    FAILURE, command="largetensor run take-rows", reproducer="if 1 < 2:\n    print('&')\n"
)
FAILURE = changed(FAILURE, seconds=900, kernel_seconds=700)
ON_GPU = {"backend": "torch", "device": "cuda", "tier": "physical"}
TOO_LITTLE = "needs 90 GiB of GPU memory, and the room is 70 GiB"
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
# How many cells there are, and how many the arrow keys reach from the first.
REACHED_BY_ARROWS = """
const reached = new Set([document.querySelector("#grid button")]);
for (const cell of reached) for (const key of ["ArrowUp", "ArrowDown", "ArrowLeft", "ArrowRight"]) {
  cell.focus();
  cell.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
  reached.add(document.activeElement);
}
return [document.querySelectorAll("#grid button").length, reached.size];
"""
# Whether nothing covers the focused cell, or the name of its operator.
IN_VIEW = """
const cell = document.activeElement;
return [cell, cell.closest("tr").cells[0]].map((each) => {
  const { left, top, height } = each.getBoundingClientRect();
  return document.elementFromPoint(left + 4, top + height / 2) === each;
});
"""
SCROLLING_SIDEWAYS = """
return [...document.querySelectorAll("html, main *:not(select, input)")]
  .filter((e) => e.scrollWidth > e.clientWidth + 1 && e.clientWidth && !e.closest(".strip"))
  .map((e) => e.outerHTML.slice(0, 80)).concat(innerWidth === 390 ? [] : innerWidth);
"""
CLICK_EACH = """
return [...document.querySelectorAll(arguments[0])].map((link) => {
  link.click();
  return [link.closest(arguments[1]).textContent, byId("cases-heading").textContent];
});
"""


def many(count):
    backends = ("jax", "numpy", "torch", "cupy")
    return [result(f"op{i // 4 % 400}-v{i}", backend=backends[i % 4]) for i in range(count)]


def on_gpu(label, verdict, need, **more):
    costs = {"need_bytes": need * GIB, "device_bytes": need * GIB, "peak_bytes": 280 * MIB}
    return size(verdict, label=label, gpu="H100", seconds=1, **costs, **more)


def a_night():
    """Tonight's results, and the baseline's."""
    passed = on_gpu("past 2^31", "passed", 40)
    lacking = [size(), passed, on_gpu("past 2^32", "no_room", 90, diagnosis=TOO_LITTLE)]
    results = [
        *(result(f"svd-{i}", "timeout", cause="a loop") for i in range(30)),
        result("pad-flat", "refused", cause="reads wrap too", diagnosis="too big for CUB"),
        result("sum-flat", "crashed", cause="an illegal address"),
        FAILURE,
        result("arange-flat", "wrong", cause="reads wrap", command="run arange", **ON_GPU),
        result("arange-flat"),
        result("concat-flat"),
        result("fft-rows", "no_room", sizes=lacking, **ON_GPU),
        result("abs-flat", "not_run"),
        result("mean-flat", "wrong", known=True, cause="reads wrap"),
        result("any-flat", sizes=[size(), size(note="it would also pass if reads wrapped")]),
        result("norm-rows", sizes=[size(), size(left_out=["the gradient of `weight`"])]),
        result("tests/" + "long_" * 30, "unsupported"),
        *many(600),
    ]
    history = [[f"2027-01-{day:02}", "passed" if day < 9 else "crashed"] for day in range(1, 14)]
    baseline = [
        *results[:31],
        result("sum-flat", "crashed", history=history, failing_since="2027-01-09"),
        result("take-rows", backend="jax"),
        result("abs-flat", "wrong", command="run abs"),
        result("gone-flat"),
        result("concat-flat", "wrong"),
    ]
    now = content(results, started="2027-01-15T01:00:00+00:00")
    return now, content(baseline, started="2027-01-14T01:00:00+00:00")


class Page:
    def __init__(self, browser, path, now, baseline=None):
        path.write_text(page(overview_of([now], baseline, "old.json")), "utf-8")
        self.browser, self.run, self.address = browser, browser.execute_script, path.as_uri()
        browser.get(self.address)

    def visit(self, fragment=""):
        """As from a link elsewhere."""
        self.browser.get("about:blank")
        self.browser.get(self.address + fragment)

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def click(self, selector):
        self.run("document.querySelector(arguments[0]).click()", selector)

    def enter(self, **controls):
        script = """for (const [id, value] of Object.entries(arguments[0])) {
          byId(id).value = value;
          byId(id).dispatchEvent(new Event(id === "search" ? "input" : "change"));
        }"""
        self.run(script, controls)

    def texts(self, selector):
        return self.run(
            "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector
        )

    def listed(self):
        return self.texts("#list summary code")

    def press(self, keys):
        self.browser.switch_to.active_element.send_keys(keys)
        return self.browser.switch_to.active_element

    def state(self):
        controls = "[...document.querySelectorAll('input, select')].map((e) => e.value)"
        scrolls = self.run(f"return [scrollY, scroller.scrollTop, {controls}]")
        return scrolls, self.listed(), self.texts("[open] pre"), self.texts("#grid tbody th")

    def settles_on(self, state):
        """The browser restores its scroll in its own time."""
        deadline = time.monotonic() + 20
        while self.state() != state and time.monotonic() < deadline:
            time.sleep(0.05)
        assert self.state() == state


def it_answers_in_the_order_of_harm(shown):
    harms = "2 silently wrong, 1 wrong result stopped running, 1 crashed, 30 hung, 1 refused; 2 new"
    assert shown.find("h1").text.startswith(harms)
    assert shown.texts(".tile b")[:5] == ["2", "1", "30", "1", "1"]
    assert shown.texts("#causes a")[:3] == ["reads wrap", "an illegal address", "a loop"]
    assert shown.texts("#grid tbody th")[:6] == ["arange", "take", "abs", "sum", "svd", "pad"]
    assert shown.listed()[:5] == ["arange-flat", "take-rows", "abs-flat", "sum-flat", "svd-0"]
    looks = ("wrong", "crashed", "timeout", "refused", "no_room", "weak", "passed")
    colours = {
        shown.find(f"#grid .{look}").value_of_css_property("background-color") for look in looks
    }
    assert len(colours) == len(looks)


def each_count_opens_just_its_cases(shown):
    tiles = shown.run(CLICK_EACH, ".tile", ".tile")
    assert len(tiles) == 13
    assert [f"Cases ({text.split()[0]})" for text, _ in tiles] == [opened for _, opened in tiles]
    causes = shown.run(CLICK_EACH, "#causes a", "li")
    assert [opened for _, opened in causes] == [f"Cases ({n})" for n in (2, 1, 30, 1)]
    shown.click(".tile.no_room")
    (row,) = shown.texts("#list summary")
    assert f"past 2^32: {TOO_LITTLE}; passed 1 large size, up to 5,000,000,000 elements" in row
    assert "memory or another resource ran short" in shown.find("#applied").text
    shown.click(".tile.weak")
    assert "weakly passed" in (row := shown.texts("#list summary")[0])
    assert "it would also pass if reads wrapped" in row
    shown.click("[href='#show=partial']")
    (row,) = shown.texts("#list summary")
    assert "passed in part" in row
    assert row.endswith("elements; left out: the gradient of `weight`")
    shown.click("#reset")
    shown.enter(verdict="wrong")
    assert shown.listed() == ["arange-flat", "take-rows", "mean-flat"]


def search_finds_what_people_type(shown):
    shown.click("#reset")
    for text, found in {
        "torch.arange": ["arange-flat"],
        "np.concatenate()": ["concat-flat"],
        "too big for cub": ["pad-flat"],
        "`arange-flat [physical, cuda]`": ["arange-flat"],
        "arange-flat cuda, physical": ["arange-flat"],
        "take on jax": ["take-rows"],
        "torch.take": [],
    }.items():
        shown.enter(search=text)
        assert shown.listed() == found, text


def changes_lead_to_their_cases(shown):
    told = " ".join(shown.texts("#changes")[0].split())
    assert "The baseline is old.json, started 2027-01-14 01:00 UTC" in told
    assert re.search(r"Regressions \(1\).* take-rows was passed, now wrong Failed at their", told)
    assert re.search(r"first verdict \(1\).* arange-flat \[physical, cuda\] a new case", told)
    links = shown.run(CLICK_EACH, "#changes a, #stale a, #memory a", "a")
    assert [opened for _, opened in links] == ["Cases (1)"] * 7
    shown.click("#stale a")
    assert "not run, was wrong" in shown.texts("#list summary")[0]
    assert shown.texts("[open] pre")[-1] == "run abs"
    shown.enter(search="sum-flat")
    assert shown.texts("#list .history") == ["failing since 2027-01-09" + "✓" * 7 + "↯" * 7]
    assert "2027-01-03: passed; 2027-01-04" in shown.find(".nights").accessible_name


def its_figures_are_true(shown):
    told = "need up to 40 GiB ran in at most 280 MiB of host memory and 40 GiB of GPU memory"
    assert told in shown.find("#memory").text
    slowest = shown.texts("#slowest tbody tr:first-child > *")
    assert slowest[:3] == ["take on jax 1 case", "900.0 s", "700.0 s"]


def it_has_addresses(shown):
    shown.visit()
    shown.enter(backend="numpy")
    shown.click("#more-cases")
    shown.run("scroller.scrollTop = 300")
    shown.find("#list details:nth-child(30) summary").click()
    first = shown.state()
    assert (len(first[1]), first[2]) == (50, [f"{first[1][29]} is timeout"])
    link = shown.browser.current_url
    shown.browser.refresh()
    shown.settles_on(first)
    shown.enter(search="a")
    shown.enter(search="arange")
    second = shown.state()
    assert (second[0][1], second[1]) == (0, ["arange-flat"])  # the grid is back at its top
    shown.browser.back()
    shown.settles_on(first)
    shown.browser.forward()
    assert shown.state()[1:] == second[1:]
    shown.visit(link.removeprefix(shown.address))
    assert shown.state()[1:] == first[1:]
    assert shown.run("return document.activeElement.getBoundingClientRect().top") == pytest.approx(
        0, abs=1
    )
    shown.visit("#case=fft-rows")  # without the place where it ran
    assert shown.texts("#list [open] summary code") == ["fft-rows"]
    shown.visit("#case=absent&backend=mlx")
    assert shown.find("#applied").text.startswith("No case in this report is: backend “mlx”")
    assert shown.find("#backend").get_attribute("value") == "mlx"


def a_failure_has_its_picture(shown):
    shown.visit("#case=take-rows")
    strip = shown.find(".strip")

    def share(selector):
        box = strip.find_element("css selector", selector).rect
        left = (box["x"] - strip.rect["x"]) / strip.rect["width"]
        return pytest.approx([left, left + box["width"] / strip.rect["width"]], abs=0.005)

    assert share(".is-wrong") == [0.25, 0.5]
    assert share(".is-unwritten") == [0.75, 1]
    assert shown.texts(".boundary") == ["2^32", "2^31"]
    assert share(".boundary").expected[1] == pytest.approx(0.5, abs=0.005)
    assert "wrong within [2^31, 2^32); unwritten within" in strip.accessible_name
    parts = (".strip", ".strip .is-wrong", ".strip .is-unwritten")
    textures = [shown.find(each).value_of_css_property("background-image") for each in parts]
    assert len({each.partition("(")[0] for each in textures}) == 3


def the_reproducer_is_copied(shown):
    permissions = {"permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"]}
    shown.browser.execute_cdp_cmd("Browser.grantPermissions", permissions)
    for name in ("command", "reproducer"):
        shown.find(f"[aria-label='Copy the {name}']").send_keys(ENTER)
        assert shown.run("return navigator.clipboard.readText()") == getattr(FAILURE, name)


def it_reads_in_light_and_dark(shown):
    for scheme in ("dark", "light"):
        set_scheme(shown.browser, scheme)
        contrast, brightness = shown.run(LEAST_CONTRAST)
        assert (contrast >= 4.5, brightness > 0.5) == (True, scheme == "light")


def it_works_by_keyboard(shown):
    shown.click("#reset")
    shown.enter(show="broken")  # which leaves cells with no neighbour in their row or column
    assert shown.run(REACHED_BY_ARROWS) == [5, 5]
    shown.click("#reset")
    assert shown.press("/").get_attribute("id") == "search"
    shown.press("op14")
    assert shown.texts("#grid tbody th") == ["op14", *(f"op14{i}" for i in range(10))]
    assert shown.press(TAB * 7).accessible_name.startswith("op14 on cupy")
    assert shown.press(DOWN + "\ue014").accessible_name.startswith("op140 on jax")
    assert "op140-v560" in shown.press(ENTER).text
    assert shown.texts("#list .sizes li")[-1].split() == [
        "✓",
        "passed",
        "5,000,000,000",
        "elements",
    ]
    shown.find("#back").send_keys(ENTER)
    assert shown.browser.switch_to.active_element.accessible_name.startswith("op140 on jax")


def the_operators_name_stays_in_view(shown):
    set_screen(shown.browser, 700, 900)
    shown.click("#reset")
    shown.find("#grid button").send_keys(DOWN * 15 + "\ue010")  # End
    assert shown.run("return scroller.scrollLeft") > 0
    assert shown.run(IN_VIEW) == [True, True]
    shown.press("\ue011" + "\ue013" * 12)  # Home, and up
    assert shown.run(IN_VIEW) == [True, True]


def it_fits_a_phone(shown):
    set_screen(shown.browser, 390, 844, is_phone=True)
    for fragment in ("#open=take-rows&open=sum-flat", "#case=tests/" + "long_" * 30):
        shown.visit(fragment)
        assert shown.run(SCROLLING_SIDEWAYS) == []
    shown.click("#reset")
    shown.find("#grid button").send_keys(DOWN * 15 + "\ue010")
    assert shown.run(IN_VIEW) == [True, True]


def a_scan_says_where_functions_break(shown):
    rows = [" ".join(row.split()) for row in shown.texts(".breaks tbody tr")]
    assert rows == [
        "lib.zoom(int8[4]) wrong from axis 0 of `x` = 65,537 test_zoom",
        "lib.pad(int8[4]) refused from axis 0 of `x` = 65,537 test_pad",
    ]
    assert shown.texts("#not-grown li code") == [
        "lib.save",
        visible(HOSTILE),
        "lib.sort",
        "test_sort",
    ]
    assert shown.texts("#never-called li") == ["lib.unused"]
    shown.click(".breaks a")
    assert "Made by: test_zoom" in shown.texts("#list [open]")[0]
    shown.run("for (const each of document.querySelectorAll('#scan details')) each.open = true")
    assert shown.run(SCROLLING_SIDEWAYS) == []


def foreign_text_stays_text(shown):
    shown.click("#changes a")
    counts = shown.run("return [window.hit, document.images.length, document.scripts.length]")
    assert counts == [None, 0, 2]
    places = "#causes, #changes, #grid thead, #grid tbody, figcaption, #slowest, #applied, #chips"
    for text in shown.texts(f"{places}, #list pre, #list .items"):
        assert "</script><img src=x" in text
    assert "\\x00\\x1b[31m\\ud800" in shown.texts("#list pre")[0]
    shown.click("#causes a")
    assert len(shown.listed()) == 1


def test_the_page_in_chromium(tmp_path):
    with chromium() as browser:
        shown = Page(browser, tmp_path / "a.html", *a_night())
        it_answers_in_the_order_of_harm(shown)
        it_reads_in_light_and_dark(shown)
        each_count_opens_just_its_cases(shown)
        search_finds_what_people_type(shown)
        changes_lead_to_their_cases(shown)
        its_figures_are_true(shown)
        it_has_addresses(shown)
        a_failure_has_its_picture(shown)
        the_reproducer_is_copied(shown)
        it_works_by_keyboard(shown)
        the_operators_name_stays_in_view(shown)
        it_fits_a_phone(shown)
        assert shown.run("return performance.getEntriesByType('resource')") == []

        a_scan_says_where_functions_break(Page(browser, tmp_path / "scan.html", a_scan()))
        hostile = changed(hostile_result(), history=[[hostile_result().id] * 2])
        foreign_text_stays_text(Page(browser, tmp_path / "b.html", content([hostile]), content([])))
        released = read_results(Path(__file__).parents[1] / "support/released/format-1.json")
        assert len(Page(browser, tmp_path / "c.html", released).listed()) == 3
        empty = Page(browser, tmp_path / "d.html", content([]))
        assert empty.find("h1.doubtful").text == "Nothing ran at a large size"
        assert browser.get_log("browser") == []


@pytest.mark.slow
def test_a_large_page_builds_only_what_is_in_sight(tmp_path):
    with chromium() as browser:
        shown = Page(browser, tmp_path / "a.html", content(many(20_000)))
        assert shown.run("return document.querySelectorAll('*').length") < 2000
        shown.find("#backend").send_keys("t")
        assert shown.texts("#grid thead th") == ["Operator", "torchcpu, mocked"]
        assert shown.find("#matches").text.startswith("5,000 of 20,000 cases, in 400 operators")
        assert shown.run(REACHED_BY_ARROWS) == [400, 400]


def test_the_page_refers_to_nothing_outside():
    text = page(overview_of([content([FAILURE])], None))
    assert not re.findall(r"""(?:src|href)=["'](?!#|data:)|url\(|@import|https?:""", text)
    assert "default-src 'none'" in text


def more_of(shown):
    text = page(overview_of([content([shown])], None))
    (row,) = json.loads(re.search(r'application/json">(.*)</script>', text)[1])["rows"]
    return row[-1]


def test_a_row_without_a_cause_says_where_it_failed_and_what_happened():
    sizes = [size(), size("crashed", label="past 2^31", diagnosis="the GPU faulted\nat length")]
    gist = more_of(result("a", "crashed", sizes=sizes))["failure"]["gist"]
    assert gist == "past 2^31: the GPU faulted"


def test_a_small_output_is_drawn_at_its_own_length():
    small = DAMAGED | {"wrong": [[0, 8]], "unwritten": []}
    small["mismatch"] = {"tensor": "output 0", "shape": [4, 16]}
    assert more_of(changed(FAILURE, sizes=[small]))["failure"]["strips"][0]["length"] == 64

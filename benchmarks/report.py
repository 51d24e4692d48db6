"""`largetensor report` on 20,000 and 200,000 results: `python benchmarks/report.py [FEW MANY]`."""

import json
import runpy
import sys
import tempfile
from pathlib import Path

from measuring import Targets, best_seconds, largetensor

TOOLS = Path(__file__).parents[1] / "tools"
SAMPLE = Path(__file__).with_name("report_sample.json")
OPERATORS, BACKENDS, FAILURES_ONE_IN = 400, ("numpy", "torch", "jax", "mxnet", "cupy"), 50
TYPING = """
const search = document.getElementById("search");
return Math.max(...["o", "op", "op1", "op12", "op1", ""].map((text) => {
  const started = performance.now();
  search.value = text;
  search.dispatchEvent(new Event("input"));
  document.body.offsetHeight;
  return performance.now() - started;
}));
"""


def write_results(path, count):
    """Copies of a real pass and a real failure, with three sizes each."""
    content = json.loads(SAMPLE.read_text())
    by_verdict = {each["verdict"]: each for each in content["results"]}
    with path.open("w") as file:
        file.write(f'{{"format": 1, "environment": {json.dumps(content["environment"])}')
        for i in range(count):
            op, backend = f"op{i // len(BACKENDS) % OPERATORS}", BACKENDS[i % len(BACKENDS)]
            result = by_verdict["passed" if i % FAILURES_ONE_IN else "wrong"]
            result = result | {"id": f"{op}-v{i}-int8-{backend}", "op": op, "backend": backend}
            file.write((",\n" if i else ', "results": [\n') + json.dumps(result))
        file.write("]}")
    return path


def reporting(*arguments):
    return lambda: largetensor("report", *arguments)


def seconds_in_chromium(page):
    """To open the page, and for the slowest key of a search, layout included."""
    with runpy.run_path(str(TOOLS / "browser.py"))["chromium"]() as browser:
        (opening,) = best_seconds(lambda: browser.get(page.as_uri()))
        return opening, browser.execute_script(TYPING) / 1000


def main(few=20_000, many=200_000):
    targets = Targets()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = [write_results(folder / f"{count}.json", count) for count in (few, many)]
        page, large_page, everything = best_seconds(
            *(reporting(file, "--html", folder / "page.html") for file in files),
            reporting(files[0], "--baseline", files[0], "--output", folder / "all"),
            rounds=2,
        )
        opening, typing = seconds_in_chromium(folder / "all/report.html")
    targets.at_most("opening its page", opening, 2, " s")
    targets.at_most("a key in its search", typing, 0.25, " s")
    targets.at_most(f"the page of {few:,} results", page, 5, " s")
    targets.at_most("with a baseline, and all four files", everything, 5, " s")
    growth = (large_page / many) / (page / few)
    detail = f"{large_page:.1f} s in all"
    targets.at_most(f"time per result at {many:,} against {few:,}", growth, 1.2, " times", detail)
    return targets.missed > 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))

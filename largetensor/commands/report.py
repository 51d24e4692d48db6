"""`largetensor report`: merges results files, and reports on them."""

import argparse
import contextlib
import gc
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from largetensor.config.options import OPTIONS
from largetensor.model.errors import UsageError
from largetensor.report import history, terminal
from largetensor.report.changes import changes_since
from largetensor.report.files import is_stream, require_writable
from largetensor.report.locks import writing_results
from largetensor.report.merging import merged, missing_shards
from largetensor.report.outputs import in_folder, write_outputs
from largetensor.report.overview import Overview
from largetensor.report.reading import read_baseline, read_results, results_file
from largetensor.report.result import ResultsFile

DEFAULT_PAGE = Path("largetensor-report.html")
_FILES = {
    "html": f"the page (default, if no file is named: {DEFAULT_PAGE})",
    "json": "the merged results",
    "junit": "JUnit XML",
    "markdown": "a short summary",
}


def overview_of(
    contents: Sequence[ResultsFile], baseline: ResultsFile | None, source: str = ""
) -> Overview:
    """`source` is where the baseline came from."""
    content = merged(contents)
    results, missing = content.results, list(missing_shards(content.environment))
    if baseline is None:
        return Overview(content.environment, results, None, missing)
    results = history.after(baseline, content)
    if missing:  # its cases keep their history, and go first the next night
        present = {each.key for each in results}
        results += [
            history.with_history(
                history.not_run(before, "its shard is missing"), before, baseline.date
            )
            for before in baseline.results
            if before.key not in present
        ]
    changes = changes_since(baseline, source, content._replace(results=results))
    return Overview(content.environment, results, changes, missing)


def _require_apart(paths: Mapping[str, Path], inputs: Sequence[Path]) -> None:
    taken = {results_file(each).resolve(): "input" for each in inputs}
    for kind, path in paths.items():
        require_writable(path)
        other = taken.get(path.resolve())
        # The merged results may take the place of results, as the next baseline.
        if other and not is_stream(path) and (kind, other) != ("json", "input"):
            raise UsageError(f"--{kind} would overwrite {path}, which is this report's {other}")
        taken[path.resolve()] = f"{kind} file"


@contextlib.contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Results hold no cycles, and searching them for some takes a third of the time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # or the next collection would go through them all, just before the end
        gc.enable()


def _output_paths(arguments: argparse.Namespace) -> dict[str, Path]:
    paths = in_folder(Path(arguments.output).expanduser()) if arguments.output else {}
    for kind in _FILES:
        if given := getattr(arguments, kind):
            paths[kind] = Path("/dev/stdout" if given == "-" else given).expanduser()
    return paths or {"html": DEFAULT_PAGE}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", nargs="+", metavar="RESULTS", help="files, or nightly's folders")
    for kind, text in _FILES.items():
        parser.add_argument(f"--{kind}", metavar="FILE", help=text)
    parser.add_argument("-o", "--output", metavar="DIR", help="write all four to this folder")
    parser.add_argument("--baseline", metavar="FILE", help="earlier results, to compare with")
    parser.add_argument(
        "--fail-on",
        choices=OPTIONS["fail-on"]["choices"],
        default="never",
        help="the failures that give exit status 1 (default: never)",
    )


@_without_garbage_collection()
def run(arguments: argparse.Namespace) -> int:
    paths, baseline = _output_paths(arguments), arguments.baseline
    inputs = [Path(each).expanduser() for each in arguments.results]
    with writing_results(paths["json"]) if "json" in paths else contextlib.nullcontext():
        overview = overview_of(list(map(read_results, inputs)), read_baseline(baseline), baseline)
        if baseline:
            inputs.append(Path(baseline).expanduser())
        _require_apart(paths, inputs)
        write_outputs(overview, paths)
    if Path("/dev/stdout") not in paths.values():
        print(overview.headline)
        print(f"wrote {', '.join(map(str, paths.values()))}")
        if baseline and not overview.changes:
            print(f"there is no baseline at {baseline}, so every failure is new")
        print(*terminal.summary(overview), sep="\n")
    return overview.status(arguments.fail_on)

"""One file for each command, with `add_arguments(parser)` and `run(arguments)`."""

COMMANDS = {
    "run": "check a library's operators",
    "list": "list the operators and their cases",
    "doctor": "say what this machine can run",
    "agree": "run both tiers, and list the cases on which they differ",
    "exec": "run a command with its large allocations mocked",
    "find-limit": "find the smallest size that fails",
    "repro": "turn a failure into a stand-alone script",
    "scan": "record the calls that a command makes into a package, and check them at large sizes",
    "nightly": "run the catalog and your own tests unattended, and report what changed",
    "report": "merge results files, and report on them",
}

"""From a case to its outcome: size it, run it in a worker, verify it and diagnose it."""

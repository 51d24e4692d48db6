"""The `mocked_memory` marker: a test runs in a pytest of its own, under `largetensor exec`."""

"""Headless Chromium, from PATH."""

import contextlib
import os
import shutil
import tempfile

import pytest

# Without these, Chromium calls home.
QUIET = "gpu quic background-networking component-update sync"


@contextlib.contextmanager
def chromium(width=1200, height=900):
    webdriver = pytest.importorskip("selenium.webdriver")
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    if not (program and (driver := shutil.which("chromedriver"))):
        pytest.skip("chromium and chromedriver are not on PATH")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        options = webdriver.ChromeOptions()
        options.binary_location = program
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        flags = ["headless", "no-first-run", f"user-data-dir={profile}"]
        flags += [f"window-size={width},{height}", *(f"disable-{x}" for x in QUIET.split())]
        flags += ["no-sandbox"] if os.geteuid() == 0 else []
        for flag in flags:
            options.add_argument(f"--{flag}")
        with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
            yield browser


def set_scheme(browser, scheme):
    features = [{"name": "prefers-color-scheme", "value": scheme}]
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

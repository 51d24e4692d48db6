"""Headless Chrome or Chromium, from PATH."""

import contextlib
import os
import shutil
import tempfile

import pytest

# Without these, Chromium calls home.
QUIET = "gpu quic background-networking component-update sync"
# On GitHub's Ubuntu runners AppArmor gives Chrome a sandbox, and Chromium none. Elsewhere the
# driver may fit only one of them, so each is tried.
PROGRAMS = ("google-chrome", "chromium", "chromium-browser")


def _started(program, driver, profile, width, height):
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = program
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    flags = ["headless", "no-first-run", f"user-data-dir={profile}"]
    flags += [f"window-size={width},{height}", *(f"disable-{x}" for x in QUIET.split())]
    flags += ["no-sandbox"] if os.geteuid() == 0 else []
    for flag in flags:
        options.add_argument(f"--{flag}")
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


@contextlib.contextmanager
def chromium(width=1200, height=900):
    errors = pytest.importorskip("selenium.common.exceptions")
    programs = list(filter(None, map(shutil.which, PROGRAMS)))
    if not (programs and (driver := shutil.which("chromedriver"))):
        pytest.skip("chromedriver, and Chrome or Chromium, are not on PATH")
    for program in programs:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
            try:
                browser = _started(program, driver, profile, width, height)
            except errors.WebDriverException:
                if program == programs[-1]:
                    raise
                continue
            with browser:
                yield browser
            return


def set_screen(browser, width, height, is_phone=False):
    """A window cannot be as narrow as a phone."""
    metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": is_phone}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)


def set_scheme(browser, scheme):
    features = [{"name": "prefers-color-scheme", "value": scheme}]
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

"""Chromium, which can reach nothing but this machine's loopback address."""

import shutil
from contextlib import contextmanager

import pytest

ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.fail("These tests need Chromium on the PATH.")
    with sync_playwright() as playwright:
        options = {"executable_path": path, "args": [ONLY_LOOPBACK, "--no-proxy-server"]}
        yield playwright.chromium.launch(**options)

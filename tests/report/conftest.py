import json
import os
import re
import shutil
import subprocess
import urllib.request

import pytest
from support.waiting import until

_FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--window-size=1200,900"),
    *["--no-sandbox"] * (os.geteuid() == 0),
]


class Browser:
    """The few WebDriver calls that these tests make."""

    def __init__(self, port, chromium, profile):
        self._url = f"http://127.0.0.1:{port}/session"
        options = {"binary": chromium, "args": [*_FLAGS, f"--user-data-dir={profile}"]}
        wanted = {"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "ALL"}}
        self._url += "/" + self._call("", {"capabilities": {"alwaysMatch": wanted}})["sessionId"]

    def open(self, path):
        self._call("/url", {"url": path.as_uri()})

    def value(self, expression):
        return self._call("/execute/sync", {"script": f"return {expression}", "args": []})

    def texts(self, selector):
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.value(f"{found}.map((node) => node.textContent.trim())")

    def click(self, selector):
        # WebDriver would scroll it only as far as the edge, under the page's header.
        self.value(
            f"document.querySelector({json.dumps(selector)}).scrollIntoView({{block: 'center'}})"
        )
        self._call(f"/element/{self._find(selector)}/click", {})

    def type(self, selector, text):
        self._call(f"/element/{self._find(selector)}/value", {"text": text})

    def complaints(self):
        """Script errors, and whatever the page tried to load and may not."""
        return [entry["message"] for entry in self._call("/se/log", {"type": "browser"})]

    def quit(self):
        self._call("", None, "DELETE")

    def _find(self, selector):
        (key,) = self._call("/element", {"using": "css selector", "value": selector}).values()
        return key

    def _call(self, path, body, method="POST"):
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self._url + path, data, method=method)
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                request
            ) as reply:
                return json.load(reply)["value"]
        except urllib.error.HTTPError as error:
            raise AssertionError(json.load(error)["value"]["message"]) from None


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium or not shutil.which("chromedriver"):
        pytest.skip("the page is tested in a browser: install chromium and chromium-driver")
    folder = tmp_path_factory.mktemp("browser")
    with open(folder / "driver.log", "w") as log:
        driver = subprocess.Popen(["chromedriver", "--port=0"], stdout=log, stderr=log)
    try:
        started = r"successfully on port (\d+)"
        port = until(lambda: re.search(started, (folder / "driver.log").read_text()))[1]
        browser = Browser(port, chromium, folder / "profile")
        yield browser
        browser.quit()
    finally:
        driver.terminate()
        driver.wait()

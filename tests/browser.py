"""Headless Chromium, through chromedriver's HTTP protocol."""

import contextlib
import http.client
import json
import os
import re
import shutil
import subprocess

_FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--remote-debugging-pipe"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *["--no-sandbox"] * (os.geteuid() == 0),  # it does not start as root otherwise
]
_CONTROL = "\ue009"


class Browser:
    def __init__(self, port, binary):
        self._connection, self._session = http.client.HTTPConnection("127.0.0.1", port, timeout=120), "/session"
        options = {"goog:chromeOptions": {"binary": binary, "args": _FLAGS}, "goog:loggingPrefs": {"browser": "ALL"}}
        self._session += "/" + self.send("", capabilities={"alwaysMatch": options})["sessionId"]

    def send(self, path, method="POST", **body):
        self._connection.request(method, self._session + path, json.dumps(body))
        response = self._connection.getresponse()
        value = json.load(response)["value"]
        assert response.status == 200, value
        return value

    def open(self, path, width=1200, scheme="light"):
        self._devtools("Emulation.setDeviceMetricsOverride", width=width, height=900, deviceScaleFactor=1, mobile=False)
        self._devtools("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        self.send("/url", url=path.as_uri())

    def evaluate(self, expression):
        return self.send("/execute/sync", script=f"return {expression}", args=[])

    def each(self, selector, expression="e.textContent"):
        return self.evaluate(f"[...document.querySelectorAll({selector!r})].map(e => {expression})")

    def click(self, selector):
        self.send(f"{self._element(selector)}/click")

    def type(self, selector, keys):
        self.send(f"{self._element(selector)}/value", text=keys)

    def clipboard(self):
        self.evaluate("document.body.append(document.createElement('textarea'))")
        self.type("textarea:last-child", f"{_CONTROL}v")
        return self.each("textarea", "e.value")[-1]

    def complaints(self):
        """Errors of scripts, and whatever the page's policy has blocked."""
        return self.send("/se/log", type="browser")

    def _element(self, selector):
        (reference,) = self.send("/element", using="css selector", value=selector).values()
        return f"/element/{reference}"

    def _devtools(self, command, **parameters):
        return self.send("/goog/cdp/execute", cmd=command, params=parameters)


@contextlib.contextmanager
def chromium():
    binary = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert binary and shutil.which("chromedriver"), "no browser on PATH: apt-get install chromium chromium-driver"
    with subprocess.Popen(["chromedriver", "--port=0"], stdout=subprocess.PIPE, text=True) as driver:
        try:
            port = next(match[1] for line in driver.stdout if (match := re.search(r"successfully on port (\d+)", line)))
            browser = Browser(int(port), binary)
            try:
                yield browser
            finally:
                browser.send("", "DELETE")
        finally:
            driver.terminate()

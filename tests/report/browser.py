"""Drives headless Chromium over its DevTools pipe."""

import base64
import json
import os
import select
import shutil
import subprocess

FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--remote-debugging-pipe",
)
PATIENCE = 90


def find_chromium():
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


class Browser:
    """One tab. `events` holds what it has reported since the last `open`."""

    def __init__(self, profile):
        flags = [*FLAGS, f"--user-data-dir={profile}", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
        # Chromium reads commands from descriptor 3 and answers on 4.
        command = [
            "sh",
            "-c",
            'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1',
            "sh",
            find_chromium(),
            *flags,
        ]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self.events, self._received, self._sent, self._session = [], b"", 0, {}
        tab = self.send("Target.createTarget", url="about:blank")
        self._session = self.send("Target.attachToTarget", flatten=True, **tab)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.send(f"{domain}.enable")
        self.resize(1280, 900)

    def close(self):
        self.process.stdin.close()  # Chromium leaves when its pipe closes
        try:
            self.process.wait(20)
        finally:
            self.process.kill()
            self.process.stdout.close()

    def send(self, method, **params):
        self._sent += 1
        message = {"id": self._sent, "method": method, "params": params, **self._session}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        while (reply := self._receive()).get("id") != self._sent:
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def _receive(self):
        while b"\0" not in self._received:
            assert select.select([self.process.stdout], [], [], PATIENCE)[0], "Chromium does not answer"
            chunk = self.process.stdout.read(1 << 20)
            assert chunk, "Chromium exited"
            self._received += chunk
        text, _, self._received = self._received.partition(b"\0")
        message = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

    def seen(self, method):
        return [event["params"] for event in self.events if event["method"] == method]

    def open(self, url):
        self.events.clear()
        self.send("Page.navigate", url=url)
        while not self.seen("Page.loadEventFired"):
            self._receive()

    def resize(self, width, height):
        size = {"width": width, "height": height}
        self.send("Emulation.setDeviceMetricsOverride", deviceScaleFactor=1, mobile=False, **size)

    def evaluate(self, expression):
        reply = self.send("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def texts(self, selector):
        return self.evaluate(f"[...document.querySelectorAll({json.dumps(selector)})].map(n => n.innerText)")

    def point(self, selector, across=0.5, down=0.5):
        """Move the mouse onto an element."""
        x, y = self.evaluate(f"""{{
            const node = document.querySelector({json.dumps(selector)});
            node.scrollIntoView({{block: "center"}});
            const box = node.getBoundingClientRect();
            [box.left + box.width * {across}, box.top + box.height * {down}]
        }}""")
        self.send("Input.dispatchMouseEvent", type="mouseMoved", x=x, y=y)
        return {"x": x, "y": y}

    def click(self, selector):
        place = self.point(selector)
        for kind in ("mousePressed", "mouseReleased"):
            self.send("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **place)
        self.evaluate("new Promise(requestAnimationFrame)")

    def screenshot(self, path):
        path.write_bytes(base64.b64decode(self.send("Page.captureScreenshot")["data"]))

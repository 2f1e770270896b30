"""One tab of headless Chromium, driven through its DevTools pipe."""

import json
import subprocess

# It reads commands from descriptor 3 and answers on 4. No host name resolves.
LAUNCH = """exec timeout 900 chromium --headless --no-sandbox --disable-gpu --no-zygote \
    --disable-extensions --no-first-run --host-resolver-rules='MAP * ~NOTFOUND' \
    --remote-debugging-pipe --user-data-dir="$0" about:blank 3<&0 4>&1 >/dev/null 2>&1"""
LOADED = "new Promise((done) => document.readyState === 'complete' ? done() : (onload = done))"


class Browser:
    def __init__(self, profile):
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(["sh", "-c", LAUNCH, profile], stdin=pipe, stdout=pipe)
        self.unread, self.session, self.events = b"", {}, []
        tab = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **tab)
        self.evaluate(LOADED)
        self.call("Page.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)

    def receive(self):
        while b"\0" not in self.unread:
            more = self.process.stdout.read1()
            assert more, "chromium is not installed, or it ended"
            self.unread += more
        text, self.unread = self.unread.split(b"\0", 1)
        message = json.loads(text)
        self.events.append(message.get("method"))
        return message

    def call(self, method, **params):
        request = {"id": 1, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        self.process.stdin.flush()
        while "id" not in (answer := self.receive()):
            pass
        assert "error" not in answer, answer
        return answer["result"]

    def evaluate(self, expression):
        """Waits if it gives a promise."""
        answer = self.call(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in answer, answer["exceptionDetails"]
        return answer["result"].get("value")

    def open(self, path, width):
        screen = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **screen)
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while "Page.loadEventFired" not in self.events:
            self.receive()

    def close(self):
        self.process.communicate(b'{"id": 1, "method": "Browser.close"}\0')

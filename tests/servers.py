"""HTTP servers on loopback."""

import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    """Its server's `requests` lists what was asked; `failure` may give a status to answer with."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.server.requests.append((self.command, self.path))
        if status := self.server.failure(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.reply(status, b"not now", {"Retry-After": "1"} if status == 429 else {})
        else:
            self.answer()

    do_HEAD = do_POST = do_GET

    def reply(self, status, body=b"", headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def send_range(self, data, headers):
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if not asked:
            return self.reply(200, data, headers)
        start, stop = int(asked[1]), min(int(asked[2] or len(data)) + 1, len(data))
        stop = min(stop, start + getattr(self.server, "longest_range", len(data)))
        if start >= len(data):
            return self.reply(416)
        sent = {"Content-Range": f"bytes {start}-{stop - 1}/{len(data)}"}
        return self.reply(206, data[start:stop], headers | sent)

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass


@contextmanager
def serving(handler, **attributes):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        vars(server).update({"requests": [], "failure": lambda _: None} | attributes)
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()

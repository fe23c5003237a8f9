"""The network between runners and a server, which a test can make lose calls or their replies."""

import http.client
import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Relay(ThreadingHTTPServer):
    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.target = f"http://127.0.0.1:{self.server_port}", port
        self.is_connected = threading.Event()  # while it is not, calls get no answer at all
        self.is_connected.set()
        self.loses_first_replies = False  # each call then takes effect, and must be repeated all the same
        self.largest_body = None  # as a proxy has one
        self.seen = set()
        self.replies = []  # each call's verb, status and size


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        relay, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        if not relay.is_connected.is_set():
            relay.is_connected.wait()
            return
        if relay.largest_body and len(body) > relay.largest_body:
            self.send_response_only(413)
            self.end_headers()
            return
        with suppress(OSError), closing(http.client.HTTPConnection("127.0.0.1", relay.target)) as connection:
            connection.request("POST", self.path, body, dict(self.headers))
            response = connection.getresponse()
            reply = response.read()
            relay.replies.append((self.path.rpartition("/")[2], response.status, len(reply)))
            if relay.loses_first_replies and self.path not in relay.seen:
                relay.seen.add(self.path)
                return
            self.send_response_only(response.status)
            self.send_header("Content-Type", response.headers["Content-Type"])
            self.end_headers()
            self.wfile.write(reply)


@contextmanager
def relaying(port):
    with Relay(port) as relay:
        threading.Thread(target=relay.serve_forever, args=[0.02]).start()
        try:
            yield relay
        finally:
            relay.is_connected.set()
            relay.shutdown()

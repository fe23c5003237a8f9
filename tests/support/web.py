"""A web server on a thread of the test's process. It keeps the requests that it gets."""

import asyncio
import threading
from contextlib import contextmanager
from types import SimpleNamespace

from aiohttp import web

LOGIN = "Basic YW5uOmh1bnRlcjIy"  # ann:hunter22


class Site:
    def __init__(self):
        self.requests = []

    def seen(self, path):
        return [request for request in self.requests if request.path == path]

    async def answer(self, request):
        query, headers = request.query, request.headers
        body = await request.text()
        self.requests.append(SimpleNamespace(path=request.path, query=dict(query), headers=headers, body=body))
        match request.path.split("/")[1:]:
            case ["statuses", statuses]:  # one for each request, and then the last for good
                status = statuses.split(",")[: len(self.seen(request.path))][-1]
                return web.Response(status=int(status), text=f"it is {status}")
            case ["count", _]:
                response = web.json_response({"count": len(self.seen(request.path))})
                response.set_cookie("visitor", "1")
                return response
            case ["api", "exports", _]:
                return web.json_response({"state": "done"})
            case ["api", "rates", day]:
                return web.json_response({"rates": {"GBP": 0.8, "USD": int(day[-2:])}})
            case ["private"]:
                return web.Response(status=200 if headers.get("Authorization") == LOGIN else 401)
            case ["redirect"]:
                raise web.HTTPFound(query.get("to", "/redirect"))
            case ["latin"]:
                return web.Response(text='{"city": "Zürich"}', charset="latin-1")
            case ["silent"]:
                await asyncio.Future()
            case ["endless"]:
                await (response := web.StreamResponse()).prepare(request)
                while True:
                    await response.write(b"x" * 2**16)
                    await asyncio.sleep(0)
        echo = {"method": request.method, "path": request.path, "query": list(query.items()), "body": body}
        return web.json_response(echo | {"headers": dict(headers)})


@contextmanager
def serving(tls=None):
    site, loop, app = Site(), asyncio.new_event_loop(), web.Application()
    app.router.add_route("*", "/{path:.*}", site.answer)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1, access_log=None)
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()

    def call(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result()

    call(runner.setup())
    call(web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start())
    site.port = runner.addresses[0][1]
    site.url = f"{'https' if tls else 'http'}://127.0.0.1:{site.port}"
    try:
        yield site
    finally:
        call(runner.cleanup())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()

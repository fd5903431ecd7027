"""The routes, and the headers that keep the page to itself."""

import asyncio
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler

from tmsrd import charts
from tmsrd.errors import TmsrdError

from .api import Api, RequestError

HEADERS = {
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def make_app(api: Api) -> web.Application:
    app, here = web.Application(), Path(__file__).parent
    files = (charts.STYLE, *charts.SCRIPTS, *here.glob("*.css"), *here.glob("*.js"))
    app.add_routes([web.get("/", _file(here / "page.html")), *(web.get(f"/{one.name}", _file(one)) for one in files)])
    for answer in (api.status, api.nodes, api.coarse, api.matrix, api.top, api.pair):
        app.router.add_get(f"/api/{answer.__name__}", _json(answer))
    policy = charts.security_policy("'self'", "'self'") + "; connect-src 'self'; frame-ancestors 'none'"

    async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(HEADERS | {"Content-Security-Policy": policy})

    app.on_response_prepare.append(add_headers)
    return app


def _file(path: Path) -> Handler:
    async def handle(_: web.Request) -> web.StreamResponse:
        return web.FileResponse(path)

    return handle


def _json(answer: Callable[[Mapping[str, str]], Any]) -> Handler:
    async def handle(request: web.Request) -> web.StreamResponse:
        try:
            status, body = 200, await asyncio.to_thread(answer, request.query)
        except TmsrdError as error:
            status, body = error.status if isinstance(error, RequestError) else 503, {"error": str(error)}
        payload = orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY)  # it writes NaN as null
        return web.Response(body=payload, status=status, content_type="application/json")

    return handle

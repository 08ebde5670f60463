"""The least that a proxy on aiohttp and uvloop can do. Its one argument is the upstream."""

import asyncio
import sys

import aiohttp
import uvloop
from aiohttp import web


async def main():
    async def relay(request):
        headers = {name: value for name, value in request.headers.items() if name != "Host"}
        url, body = sys.argv[1] + request.raw_path, await request.read()
        async with http.request(request.method, url, data=body, headers=headers) as upstream:
            response = web.StreamResponse(status=upstream.status)
            await response.prepare(request)
            while chunk := await upstream.content.readany():
                await response.write(chunk)
        return response

    async with aiohttp.ClientSession() as http:
        listener = web.Server(relay, access_log=None)
        server = await asyncio.get_running_loop().create_server(listener, "127.0.0.1", 0)
        print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
        await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main())

"""An mcp SDK server on loopback, in every HTTP form, beside a small OAuth issuer. Prints its port.

/mcp streams and can be resumed, /json answers plainly, /stateless has no sessions, /sse is HTTP+SSE, and
/private wants a token. The test_* tools are the ones that the MCP conformance suite calls.
"""

import base64
import hashlib
import json
import secrets
import socket
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Annotated
from urllib.parse import urlencode

import anyio
import uvicorn
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve, Sample
from mcp.server.streamable_http import EventMessage, EventStore
from mcp.types import CreateMessageResult, SamplingMessage, TextContent
from pydantic import BaseModel, Field
from starlette.applications import Starlette
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import Route

listener = socket.create_server(("127.0.0.1", 0))
ORIGIN = f"http://127.0.0.1:{listener.getsockname()[1]}"
naps = {"begun": 0, "cancelled": 0}


class Person(BaseModel):
    username: str
    email: str


def ask(message: str) -> Elicit[Person]:
    return Elicit(message, Person)


def sample(prompt: str) -> Sample:
    return Sample(
        [SamplingMessage(role="user", content=TextContent(type="text", text=prompt))], max_tokens=100
    )


def build() -> MCPServer:
    server = MCPServer("remote", log_level="ERROR")

    @server.tool(description="Say it back.")
    def echo(text: str) -> str:
        return text

    @server.tool(description="Needs its argument repeated in a header.")
    def locate(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
        return region

    @server.tool(description="Never answers.")
    async def nap() -> str:
        naps["begun"] += 1
        try:
            await anyio.sleep_forever()
        finally:
            naps["cancelled"] += 1

    @server.tool(description="Drops its stream before it answers.")
    async def test_reconnection(context: Context) -> str:
        await context.close_sse_stream()
        await anyio.sleep(0.1)
        return "resumed"

    @server.tool(description="Reports progress.")
    async def test_tool_with_progress(context: Context) -> str:
        for done in (0, 50, 100):
            await context.report_progress(done, 100)
            await anyio.sleep(0.01)
        return "done"

    @server.tool(description="Asks the user.")
    def test_elicitation(message: str, person: Annotated[Person, Resolve(ask)]) -> str:
        return person.username

    @server.tool(description="Asks the model.")
    def test_sampling(prompt: str, answer: Annotated[CreateMessageResult, Resolve(sample)]) -> str:
        return f"LLM response: {answer.content.text}"

    @server.tool(description="Says that the menu changed, on the standing stream.")
    async def announce(context: Context) -> str:
        await context.session.send_tool_list_changed()
        return "announced"

    return server


class Events(EventStore):
    def __init__(self):
        self.events = []

    async def store_event(self, stream_id, message):
        self.events.append((stream_id, message))
        return str(len(self.events))

    async def replay_events_after(self, last_event_id, send_callback):
        last = int(last_event_id)
        stream = self.events[last - 1][0]
        for number, (other, message) in enumerate(self.events[last:], last + 1):
            if other == stream and message:
                await send_callback(EventMessage(message, str(number)))
        return stream


codes, registration, demands, authorizations = {}, {}, {}, []
access_tokens, refresh_tokens = {}, {}  # each with its scopes


async def resource_metadata(request):
    return JSONResponse({"resource": f"{ORIGIN}/private", "authorization_servers": [ORIGIN]})


async def issuer_metadata(request):
    paths = {
        "authorization": "authorize",
        "token": "token",
        "registration": "register",
        "revocation": "revoke",
    }
    return JSONResponse(
        {
            "issuer": ORIGIN,
            **{f"{name}_endpoint": f"{ORIGIN}/{path}" for name, path in paths.items()},
            "response_types_supported": ["code"],
            "grant_types_supported": ["authorization_code", "refresh_token"],
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": ["none"],
        }
    )


async def register(request):
    if demands.get("registration") == "closed":
        return Response(status_code=403)
    return JSONResponse({**await request.json(), "client_id": "client", **registration}, 201)


async def demand(request):
    """Set how clients must prove themselves from now on, and which scope an MCP method needs."""
    demands.clear()
    demands.update(request.query_params)
    method = request.query_params["method"]
    registration.update(
        token_endpoint_auth_method=method, client_secret=None if method == "none" else "hunter2"
    )
    return Response()


def is_known_client(request, form):
    basic = "Basic " + base64.b64encode(b"client:hunter2").decode()
    if registration.get("token_endpoint_auth_method") == "client_secret_basic":
        return request.headers.get("authorization") == basic
    return (form.get("client_id"), form.get("client_secret")) == ("client", registration.get("client_secret"))


async def authorize(request):
    query, code = request.query_params, secrets.token_hex(8)
    codes[code] = query
    authorizations.append(dict(query))
    return RedirectResponse(
        f"{query['redirect_uri']}?{urlencode({'code': code, 'state': query['state']})}", 302
    )


async def last_authorization(request):
    return JSONResponse(authorizations[-1])


async def token(request):
    form = await request.form()
    if not is_known_client(request, form) or form.get("resource") != f"{ORIGIN}/private":
        return JSONResponse({"error": "invalid_client"}, 401)
    proof = base64.urlsafe_b64encode(hashlib.sha256(form.get("code_verifier", "").encode()).digest())
    if form.get("refresh_token") in refresh_tokens:
        scopes = refresh_tokens.pop(form["refresh_token"])
    elif (query := codes.pop(form.get("code"), {})).get("code_challenge") == proof.decode().rstrip("="):
        scopes = query.get("scope", "").split()
    else:
        return JSONResponse({"error": "invalid_grant"}, 400)
    access, refresh = (f"hunter2-{secrets.token_hex(8)}" for _ in range(2))
    access_tokens[access] = refresh_tokens[refresh] = scopes
    return JSONResponse(
        {"access_token": access, "refresh_token": refresh, "token_type": "Bearer", "expires_in": 3600}
    )


async def expire(request):
    access_tokens.clear()
    return Response()


async def revoke(request):
    refresh_tokens.clear()
    return await expire(request)


async def count_naps(request):
    return JSONResponse(naps)


FORMS = {
    "/mcp": {"event_store": Events(), "retry_interval": 20},
    "/json": {"json_response": True},
    "/stateless": {"stateless_http": True},
    "/private": {},
}
apps = {path: build().streamable_http_app(streamable_http_path=path, **form) for path, form in FORMS.items()}
old_sse = build().sse_app()


@asynccontextmanager
async def lifespan(_app):
    async with AsyncExitStack() as stack:
        for app in apps.values():
            await stack.enter_async_context(app.router.lifespan_context(app))
        yield


rest = Starlette(
    routes=[
        Route("/.well-known/oauth-protected-resource/private", resource_metadata),
        Route("/.well-known/oauth-authorization-server", issuer_metadata),
        Route("/authorize", authorize),
        Route("/last_authorization", last_authorization),
        Route("/naps", count_naps),
        *(
            Route(f"/{page.__name__}", page, methods=["POST"])
            for page in (register, demand, token, expire, revoke)
        ),
    ],
    lifespan=lifespan,
)


async def dispatch(scope, receive, send):
    path = scope.get("path", "").rstrip("/")
    app = apps.get(path) or (old_sse if path in ("/sse", "/messages") else rest)
    bearer = dict(scope.get("headers", ())).get(b"authorization", b"").decode().removeprefix("Bearer ")
    if path == "/private" and bearer not in access_tokens:
        where = f'Bearer resource_metadata="{ORIGIN}/.well-known/oauth-protected-resource/private"'
        app = Response(status_code=401, headers={"www-authenticate": where})
    elif path == "/private" and scope["method"] == "POST":
        first = await receive()
        needed = demands.get(json.loads(first["body"]).get("method"))
        if needed and needed not in access_tokens[bearer]:
            challenge = f'Bearer error="insufficient_scope", scope="{needed}"'
            app = Response(status_code=403, headers={"www-authenticate": challenge})
        receive = replaying([first], receive)
    await app(scope, receive, send)


def replaying(taken, receive):
    async def replay():
        return taken.pop() if taken else await receive()

    return replay


if __name__ == "__main__":
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(dispatch, log_level="critical")).run([listener])

"""One `ask` put to one model: what is constant is encoded once, then each request is sent."""

from collections.abc import Callable, Sequence
from functools import cached_property
from hashlib import blake2b
from typing import TYPE_CHECKING, Any, Protocol

import msgspec
from msgspec import Struct

from luma.core import types as t
from luma.core.codes import Code
from luma.core.errors import LumaError
from luma.core.limits import Limits
from luma.core.settings import AgentSettings
from luma.core.values import encode, encode_sorted
from luma.providers import tokens
from luma.providers.adapters.base import PDF, ErrorInBody, Form
from luma.providers.failures import SchemaTooComplex
from luma.providers.faults import Fault, Kind
from luma.providers.lowering import lower_type
from luma.providers.messages import Assistant, Message, Reply, Results, ToolSpec, Usage
from luma.providers.retries import persist
from luma.providers.streams import EventStream
from luma.providers.transport import Response, Route

if TYPE_CHECKING:
    from luma.providers.client import Client

OnText = Callable[[str], object]

_NOTHING = Assistant("")
_SAMPLING = (
    *("role", "temperature", "top_p", "max_tokens", "seed", "stop", "reasoning"),
    *("frequency_penalty", "presence_penalty", "parallel_tools"),
)
_BYTES_PER_TOKEN = 4


class Watcher(Protocol):
    """Called around every HTTP request, transport retries included."""

    async def begin(self, request: "Request") -> Any:
        """The request is about to leave. This may wait or raise; `end` gets what it returns."""

    def end(self, ticket: Any, reply: Reply, error: BaseException | None) -> None:
        """Called once for each `begin` that returned, also on cancellation.

        `reply.usage` is None if the request may be billed for an unknown amount, and all zeros
        if it was turned away or never sent.
        """


class Request(Struct, gc=False):
    """A conversation, encoded. `choice` is its tool choice, or `final` if no tool may be called."""

    site: "Site"
    messages: Sequence[Message]
    choice: str
    turns: bytes

    @property
    def identity(self) -> bytes:
        """Tells this request from any other, across runs. It holds no key and needs no I/O."""
        return b"%b%b%b" % (self.site.digest, self.choice.encode(), self.turns)

    @property
    def input_bound(self) -> int:
        """The tokens that the input cannot pass."""
        return (
            self.input_range[1]
            if b"base64" in self.turns or b"inlineData" in self.turns
            else len(self.turns) + self.site.overhead
        )

    @property
    def input_range(self) -> tuple[int, int]:
        """The least and the most tokens of input. No token is shorter than a byte."""
        files = list(tokens.attachments(self.messages))
        size = len(self.turns) - sum(len(file.data) * 4 // 3 for file in files)
        ranges = [tokens.attachment_tokens(file, self.site.client.model) for file in files]
        least = (size + len(self.site.system)) // (2 * _BYTES_PER_TOKEN)
        return least + sum(r[0] for r in ranges), size + self.site.overhead + sum(
            r[1] for r in ranges
        )


class _Frame(Struct):
    """A request less its turns, which go between `head` and the closing brace."""

    route: Route
    head: bytes
    stream: bool


class Site:
    """`answer` and `arguments` convert between Luma's values and what the model writes."""

    def __init__(
        self,
        client: "Client",
        answer: t.Type,
        schemas: t.Schemas,
        options: AgentSettings,
        tools: Sequence[ToolSpec],
        token_cap: int | None,
    ) -> None:
        adapter = client.adapter
        self.client, self._adapter, self._options = client, adapter, options
        self.plain = t.bare(answer, schemas) == t.STRING
        self.answer = lower_type(answer, schemas, adapter.dialect)
        self._name = answer.name if isinstance(answer, t.NamedType) else "answer"
        self._tools = [(x, lower_type(x.parameters, schemas, adapter.tool_dialect)) for x in tools]
        self.arguments = {tool.name: lowered for tool, lowered in self._tools}
        self.max_tokens = adapter.max_tokens(options, token_cap)
        self.two_step = bool(tools) and not self.plain and not adapter.tools_with_schema
        """A request with tools has the schema only in its prompt; a `final` one enforces it."""
        self._too_complex = False
        self._frames: dict[str, _Frame] = {}

    @cached_property
    def digest(self) -> bytes:
        settings = self.client.settings
        constant = [
            *(settings.provider, settings.model, settings.base_url, settings.extra_body),
            *(getattr(self._options, name) for name in _SAMPLING),
            self.plain or encode(self.answer.schema),
            [(tool.name, tool.description, encode(sent.schema)) for tool, sent in self._tools],
        ]
        return blake2b(encode_sorted(constant), digest_size=16).hexdigest().encode()

    @cached_property
    def overhead(self) -> int:
        """The most tokens that a request has besides its turns."""
        tools = encode([(tool.name, tool.description, sent.schema) for tool, sent in self._tools])
        added = tokens.TOOL_TOKENS if self._tools or self._adapter.wire == "anthropic" else 0
        return len(self._system(True).encode()) + len(tools) + added + tokens.TEMPLATE_TOKENS

    @property
    def system(self) -> str:
        """The system text of a first request."""
        return self._form(self._options.tool_choice).system

    def check(self) -> None:
        """Raise CAPABILITY_MISSING for what the model is known not to do. No I/O."""
        if self._tools:
            self._require("tool_calling", "call tools")
        if self._options.reasoning not in (None, 0, "none"):
            self._require("reasoning", "reason")

    def request(self, messages: Sequence[Message], final: bool = False) -> Request:
        """No I/O. A forced tool choice holds only until the first results."""
        choice = ""
        if self._tools:
            answered = any(type(message) is Results for message in messages)
            choice = "final" if final else "auto" if answered else self._options.tool_choice
        return Request(self, messages, choice, encode(self._adapter.turns(messages)))

    async def send(
        self, request: Request, watcher: Watcher, limits: Limits, on_text: OnText | None = None
    ) -> Reply:
        """A finished turn, or LumaError. After each `watcher.begin`, `on_text` starts over."""
        client = self.client
        if not client.is_open:
            await client.open()
        frame = self._frames.get(request.choice) or self._frame(request.choice)
        if not (
            self._takes_files
            or all(type(getattr(m, "content", "")) is str for m in request.messages)
        ):
            for file in tokens.attachments(request.messages):
                pdf = file.media_type == PDF
                self._require("pdf" if pdf else "vision", "read a PDF" if pdf else "see an image")
        settings, estimate = client.settings, 0
        if settings.tokens_per_minute:
            estimate = 2 * request.input_range[0] + (self.max_tokens or 0)
        try:
            reply = await persist(
                lambda: self._attempt(request, frame, watcher, limits, on_text),
                client.limiter,
                settings.max_retries,
                tokens=estimate,
                patient=True,
            )
        except Fault as fault:
            raise client.failures.of_fault(fault, limits) from None
        except SchemaTooComplex as refusal:
            if frame is self._frames.get(request.choice) and self._too_complex:
                raise refusal.error from None
            if not self._too_complex:
                self._too_complex, self._frames = True, {}
            return await self.send(request, watcher, limits, on_text)
        if estimate and reply.usage:
            client.limiter.spent(reply.usage.input_tokens + reply.usage.output_tokens - estimate)
        return reply

    async def _attempt(
        self,
        request: Request,
        frame: _Frame,
        watcher: Watcher,
        limits: Limits,
        on_text: OnText | None,
    ) -> Reply:
        client, reply = self.client, None
        ticket = await watcher.begin(request)
        try:
            stream = None
            if frame.stream:
                stream = EventStream(self._adapter.assembler(), limits.reply_bytes, on_text)
            body = b"%b%b}" % (frame.head, request.turns[1:])
            seconds = limits.request_seconds
            if client.settings.timeout:
                seconds = min(seconds, client.settings.timeout)
            try:
                response = await client.transport.exchange(
                    frame.route, body, seconds, limits.reply_bytes, stream.feed if stream else None
                )
                if not 200 <= response.status < 300:
                    reply = _unbilled(response.headers.get(self._adapter.request_id_header or "-"))
                    raise client.failures.of_response(
                        response.status, response.headers, response.body
                    )
                reply = self._read(response, stream)
            except ErrorInBody as error:
                raise client.failures.of_response(200, {}, error.body) from None
            except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError) as error:
                raise Fault(
                    Kind.SERVER, f"its reply is not in this provider's format ({error})"
                ) from None
            if reply.outcome != "done":
                raise client.failures.of_outcome(reply, self.max_tokens)
            usage = reply.usage
            suspect = usage and len(body) > _BYTES_PER_TOKEN * usage.input_tokens > 1000
            if (
                usage
                and suspect
                and tokens.was_cut(self._options.role or "", request.messages, reply)
            ):
                raise client.failures.of_cut_prompt(usage.input_tokens)
            if on_text and self._options.stream and not (stream and stream.used):
                on_text(reply.turn.text)
        except BaseException as error:
            self._failed(watcher, ticket, reply, error, limits)
            raise
        watcher.end(ticket, reply, None)
        return reply

    def _read(self, response: Response, stream: EventStream | None) -> Reply:
        body = stream.body() if stream and stream.used else response.body
        if body is None:
            raise Fault(Kind.NETWORK, "its stream broke off before the end")
        client, reply = self.client, self._adapter.decode(body)
        if header := self._adapter.request_id_header:
            reply.request_id = response.headers.get(header) or reply.request_id
        if (usage := reply.usage) and (usage.cost is None or client.settings.price):
            usage.cost = client.cost(usage)
        return reply

    def _failed(
        self,
        watcher: Watcher,
        ticket: Any,
        reply: Reply | None,
        error: BaseException,
        limits: Limits,
    ) -> None:
        if isinstance(error, SchemaTooComplex):
            error = error.error
        elif isinstance(error, Fault):
            if not error.sent:
                reply = _unbilled(None)
            timeout = self.client.settings.timeout
            if error.kind is Kind.TIMEOUT and not (timeout and timeout < limits.request_seconds):
                error.final = True
            error = self.client.failures.of_fault(error, limits)
        watcher.end(ticket, reply or Reply(_NOTHING, outcome="broken"), error)

    @cached_property
    def _takes_files(self) -> bool:
        return self.client.capabilities >= {"vision", "pdf"}

    def _frame(self, choice: str) -> _Frame:
        self.check()
        form, key = self._form(choice), self._adapter.turns_key
        body = _merged(self._adapter.frame(form), self.client.settings.extra_body)
        first_turns = body.pop(key, [])
        head = encode(body | {key: first_turns})[:-2] + (b"," if first_turns else b"")
        self._frames[choice] = frame = _Frame(self.client.route(form), head, form.stream)
        return frame

    def _form(self, choice: str) -> Form:
        capabilities = self.client.capabilities
        tools = () if self.two_step and choice == "final" else self._tools
        shaped = not self.plain and not (self.two_step and tools)
        enforced = shaped and self.answer.enforceable and not self._too_complex
        enforced = enforced and "json_schema" in capabilities
        return Form(
            model=self.client.model,
            system=self._system(not (enforced and self._adapter.sees_schema)),
            options=self._options,
            max_tokens=self.max_tokens,
            stream=self._options.stream and "streaming" in capabilities,
            answer=self.answer if enforced else None,
            answer_name=self._name,
            json_mode=shaped and "json_object" in capabilities,
            tools=tools,
            tool_choice="none" if choice == "final" else choice,
        )

    def _system(self, with_schema: bool) -> str:
        parts = [self._options.role]
        if with_schema and not self.plain:
            schema = encode(self.answer.schema).decode()
            parts.append(f"Give your answer as one JSON object that follows this schema:\n{schema}")
        return "\n\n".join(filter(None, parts))

    def _require(self, capability: str, deed: str) -> None:
        if capability not in self.client.capabilities:
            raise LumaError(
                Code.CAPABILITY_MISSING,
                f"model `{self.client.name}` cannot {deed}",
                help=f'use another model, or add "{capability}" to its `capabilities` if it can',
                fatal=True,
            )


def _unbilled(request_id: str | None) -> Reply:
    return Reply(_NOTHING, Usage(cost=0.0), request_id, "broken")


def _merged(body: dict[str, Any], extra: dict[str, Any]) -> dict[str, Any]:
    """Objects merge key by key, and null takes a key out."""
    for key, value in extra.items():
        if value is None:
            body.pop(key, None)
        elif isinstance(value, dict) and isinstance(body.get(key), dict):
            body[key] = _merged(dict(body[key]), value)
        else:
            body[key] = value
    return body

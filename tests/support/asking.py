"""A project whose `ask`s reach the test gateway, with three priced models to name."""

import json

import pytest

N = "schema N { n: int [0..9] }\n"
BAD = {"n": 99}


class Desk:
    def __init__(self, project, gateway):
        self.project, self.gateway = project, gateway
        project.env |= gateway.env
        self.models = "".join(
            gateway.model(name, extra=f"max_retries: 0, price: {price}", model=name)
            for name, n in (("A", 1), ("B", 2), ("C", 3))
            for price in [f"{{input: {n}, output: {n}}}"]
        )

    def run(self, source, **options):
        return self.project.run(self.models + N + source, **options)

    def fails(self, source, *expected, **options):
        return self.project.fails(self.models + N + source, *expected, **options)

    def traced(self, source, code=None, **options):
        """The events of a run that succeeds, or that fails with `code`."""
        events = []
        if code:
            self.fails(source, code, hooks=events.append, **options)
        else:
            self.run(source, hooks=events.append, **options)
        return events

    def by_model(self, **replies):
        """Each model's one reply: an int stands for an N, and a function is given the request."""

        def respond(request):
            reply = replies[request["model"]]
            reply = reply(request) if callable(reply) else reply
            return {"n": reply} if isinstance(reply, int) else reply

        self.gateway.respond = respond

    @property
    def asked(self):
        return "".join(request["model"] for request in self.gateway.requests)

    def tools(self):
        """Declare `lookup`, which reads, and `refund`, which writes. Give a reader of their log."""
        self.project.write("tools.py", _TOOLS)
        self.models += """
            tool lookup(order: int [1..]) -> int { module: "./tools.py", side_effects: "read" }
            tool refund(order: int) -> bool { module: "./tools.py" }
        """
        log = self.project.write("calls.jsonl", "")
        return lambda: [json.loads(line) for line in log.read_text().splitlines()]


_TOOLS = """
    import json, pathlib

    def _log(*call):
        with open(pathlib.Path(__file__).with_name("calls.jsonl"), "a") as log:
            log.write(json.dumps(call) + "\\n")

    def lookup(order):
        _log("lookup", order)
        return order * 10

    def refund(order):
        _log("refund", order)
        return True
"""


def agent(settings="", type_="N"):
    """An agent `D` whose `go` asks its argument."""
    return f"agent D {{ {settings}\n fn go(p: string) -> {type_} {{ ask p -> {type_} }} }}\n"


@pytest.fixture
def desk(project, gateway):
    return Desk(project, gateway)

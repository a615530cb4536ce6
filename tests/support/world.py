"""A project whose model and tools count their calls, and can be broken and mended."""

import itertools

from tests.support.gateway import failure

OUTAGE = failure(429, "no credit", "insufficient_quota")
TOOLS = """
tool send(text: string) -> int {}
tool look(n: int) -> int { side_effects: "read" }
"""


class World:
    """Tools whose calls are counted. `look` never gives the same number twice."""

    def __init__(self, project, gateway):
        self.project, self.sent, self.looked, self.broken = project, [], [], set()
        numbers = itertools.count(1)
        gateway.respond = lambda request: (
            OUTAGE if request.prompt in self.broken else str(next(numbers))
        )
        project.env |= gateway.env
        self.options = {"run_key": "k", "tools": {"send": self.send, "look": self.look}}

    async def send(self, text):
        self.sent.append(text)
        return len(self.sent)

    async def look(self, n):
        self.looked.append(n)
        if n in self.broken:
            raise OSError("down")
        return 100 + len(self.looked)

    def run(self, source, **options):
        return self.project.run(TOOLS + source, **self.options | options)

    def fails(self, source, code, *mentions, **options):
        return self.project.fails(TOOLS + source, code, *mentions, **self.options | options)

    def stopped(self, source):
        """Run until an outage at `ask "end"`, which is then over."""
        self.broken.add("end")
        self.fails(source, "PROVIDER_QUOTA")
        self.broken.clear()


END = '\nask "end" -> string\n'

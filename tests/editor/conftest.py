import asyncio

import pytest_asyncio
import pytest_lsp
from lsprotocol import types as lsp
from pytest_lsp import ClientServerConfig, LanguageClient, client_capabilities

from tests.support.project import require_program


class Editor:
    """Drives `lumac lsp` through a real client. A `§` in a text marks the cursor."""

    def __init__(self, client, root):
        self.client, self.root = client, root
        self.texts, self.version = {}, 0

    def uri(self, name="main.luma"):
        return (self.root / name).as_uri()

    async def type(self, text, name="main.luma"):
        """Open or replace a file's text, and give its diagnostics."""
        before = text.partition("§")[0]
        column = len(before.rpartition("\n")[2].encode("utf-16-le", "surrogatepass")) // 2
        self.cursor = (
            lsp.TextDocumentIdentifier(self.uri(name)),
            lsp.Position(before.count("\n"), column),
        )
        text, self.version = text.replace("§", ""), self.version + 1
        self.client.diagnostics.pop(self.uri(name), None)
        if name in self.texts:
            document = lsp.VersionedTextDocumentIdentifier(self.version, self.uri(name))
            change = lsp.TextDocumentContentChangeWholeDocument(text)
            self.client.text_document_did_change(
                lsp.DidChangeTextDocumentParams(document, [change])
            )
        else:
            item = lsp.TextDocumentItem(self.uri(name), "luma", self.version, text)
            self.client.text_document_did_open(lsp.DidOpenTextDocumentParams(item))
        self.texts[name] = text
        return await self.diagnostics(name)

    async def diagnostics(self, name="main.luma"):
        async with asyncio.timeout(30):
            while self.uri(name) not in self.client.diagnostics:
                await asyncio.sleep(0.001)
        return list(self.client.diagnostics.pop(self.uri(name)))

    def close(self, name):
        del self.texts[name]
        document = lsp.TextDocumentIdentifier(self.uri(name))
        self.client.text_document_did_close(lsp.DidCloseTextDocumentParams(document))

    async def hover(self):
        found = await self.client.text_document_hover_async(lsp.HoverParams(*self.cursor))
        return found and found.contents.value

    async def definition(self):
        return await self.client.text_document_definition_async(lsp.DefinitionParams(*self.cursor))

    async def complete(self):
        items = await self.client.text_document_completion_async(lsp.CompletionParams(*self.cursor))
        return [item.label for item in items]

    async def rename(self, name):
        """The new text of each file that changes."""
        edit = await self.client.text_document_rename_async(lsp.RenameParams(*self.cursor, name))
        names = {uri: uri.removeprefix(self.root.as_uri() + "/") for uri in edit.changes}
        return {names[uri]: self.applied(names[uri], edits) for uri, edits in edit.changes.items()}

    def applied(self, name, edits):
        text = self.texts[name] if name in self.texts else (self.root / name).read_text()
        lines = text.split("\n")

        def offset(position):
            return sum(len(line) + 1 for line in lines[: position.line]) + position.character

        for edit in sorted(edits, key=lambda edit: -offset(edit.range.start)):
            text = text[: offset(edit.range.start)] + edit.new_text + text[offset(edit.range.end) :]
        return text


@pytest_lsp.fixture(
    scope="module",
    config=ClientServerConfig(server_command=[require_program("lumac"), "lsp"]),
)
async def client(lsp_client: LanguageClient):
    capabilities = client_capabilities("visual-studio-code")
    await lsp_client.initialize_session(lsp.InitializeParams(capabilities))
    yield
    await lsp_client.shutdown_session()


@pytest_asyncio.fixture(loop_scope="module")
async def editor(client, project):
    editor = Editor(client, project.root)
    yield editor
    for name in list(editor.texts):
        editor.close(name)

"""The compiler's diagnostics, as an editor shows them."""

from lsprotocol import types as lsp

from luma.cli.lsp.documents import Documents, files_of
from luma.compiler.sources import File
from luma.core.codes import Code
from luma.core.diagnostics import Diagnostic, Label, Source, Span

_FADED = (Code.UNUSED_VARIABLE, Code.UNREACHABLE_CODE)


def diagnose(documents: Documents, uri: str) -> list[lsp.Diagnostic]:
    """An error in an imported file is shown at the import that leads to it."""
    source, analysis = documents.open[uri], documents.analysis(uri)
    files = files_of(analysis)
    imports = _imports_by_file(files[-1]) if files else {}
    shown = []
    for found in analysis.diagnostics:
        span = found.primary.span if isinstance(found.primary, Label) else Span(source, 0, 0)
        related, message = list(found.related), found.message
        if span.source is not source:
            if found.is_warning:
                continue
            related.insert(0, Label(span, message))
            message = f"{span.place}: {message}"
            span = imports.get(span.source, Span(source, 0, 0))
        shown.append(_convert(documents, found, span, message, related))
    return shown


def _imports_by_file(entry: File) -> dict[Source, Span]:
    reached: dict[Source, Span] = {}
    pending = [(file, node.path.span) for node, file in entry.imports.items()]
    for file, span in pending:
        if file.source not in reached:
            reached[file.source] = span
            pending += [(further, span) for further in file.imports.values()]
    return reached


def _convert(
    documents: Documents, found: Diagnostic, span: Span, message: str, related: list[Label]
) -> lsp.Diagnostic:
    lines = [message, *found.notes, *([f"help: {found.help}"] if found.help else [])]
    severities = lsp.DiagnosticSeverity
    return lsp.Diagnostic(
        documents.range(span),
        "\n".join(lines),
        severities.Warning if found.is_warning else severities.Error,
        code=found.code.value,
        source="luma",
        tags=[lsp.DiagnosticTag.Unnecessary] if found.code in _FADED else None,
        related_information=[
            lsp.DiagnosticRelatedInformation(documents.location(label.span), label.text)
            for label in related
        ],
    )

"""The programs with which Luma is introduced compile, or fail, as the introduction says."""

import pytest

from luma.compiler import compile_text
from luma.core.errors import CompileError

ANALYSIS = """
    schema Analysis @desc("Structured analysis of a piece of text") {
      summary: string @length(20, 400)
      sentiment: enum["positive", "neutral", "negative"]
      tags: string[] @minItems(1) @maxItems(5) @unique
      confidence: float [0..1]
    }
"""
VALID = {
    "effects": ANALYSIS
    + """
        io fn save(path: string, content: string) -> string {
          return io.writeText(path, content)
        }
        agent Analyst {
          fn analyze(text: string) -> Analysis {
            ask "Analyze: {text}" -> Analysis
          }
        }
    """,
    "a tool's contract": """
        schema DbResult { rows: int }
        tool db_write(request_id: string, value: string) -> DbResult {
          side_effects: "write"
          scope: "db:write"
          credential: "DB_PASSWORD"
          idempotent: true
          idempotency_key: request_id
        }
        agent Writer {
          tools: [db_write]
          tool_scopes: ["db:write"]
          tool_policy: "approval"
        }
    """,
    "generics and tags": """
        schema Invoice {
          invoice_number: string
          total: float
        }
        schema Receipt {
          reference: string
          total: float
        }
        schema Document = Invoice | Receipt tagged by kind
        schema Page<T> {
          items: T[]
          count: int
        }
        agent Desk {
          fn list() -> Page<Document> {
            ask "List the documents in this batch." -> Page<Document>
          }
        }
    """,
    "a whole program": "input text: string"
    + ANALYSIS
    + r"""
        model Primary {
          provider: "openai-compatible"
          base_url: "https://gateway.example/v1"
          model: "text-model-l"
          api_key: getEnv("api_key")
          capabilities: ["json_schema"]
        }
        agent Analyst {
          model: Primary
          role: "Be brief, neutral, and rely only on the text you are given."
          temperature: 0
          retry: 2
          fn analyze(text: string) -> Analysis {
            ask "Analyze the following text:\n\n{text}" -> Analysis
          }
        }
        analyst = Analyst()
        result = analyst.analyze(text)
    """,
    "conventions": """
        schema InvoiceLine {
          unit_price: float
          quantity: int
        }
        agent Extractor {
          fn extract(markdown: string) -> InvoiceLine {
            ask "..." -> InvoiceLine
          }
        }
    """,
}
INVALID = {
    "an ask in a pure fn": (
        """
        schema LineItem { price: float }
        schema Sum { value: float }
        pure fn total(items: LineItem[]) -> float {
          s = ask "Sum these: {items}" -> Sum
          return s.value
        }
        """,
        ["EFFECT_VIOLATION"],
        ["pure fn", "ask"],
    ),
    "a file in a rule": (
        """
        schema Invoice {
          total: float
          where io.exists("@x.json")
        }
        """,
        ["EFFECT_VIOLATION"],
        ["io.exists"],
    ),
    "the wrong letter case": (
        """
        Schema invoiceLine { // keywords are not capitalized
          Unit_Price: Float // built-in type names are lowercase
        }
        Agent extractor { // declaration names start with a capital
          Fn Extract() -> ... {}
        }
        """,
        ["SYNTAX_ERROR", "UNKNOWN_NAME"],
        ["`schema`", "`InvoiceLine`", "`float`", "`agent`", "`Extractor`", "`fn`"],
    ),
}


@pytest.mark.parametrize("source", VALID.values(), ids=VALID)
def test_it_compiles_without_a_warning(source):
    assert compile_text(source).warnings == []


@pytest.mark.parametrize(("source", "codes", "mentions"), INVALID.values(), ids=INVALID)
def test_it_is_refused(source, codes, mentions):
    with pytest.raises(CompileError) as caught:
        compile_text(source)
    found = caught.value.diagnostics
    assert sorted({each.code for each in found}) == codes
    said = " ".join(f"{each.message} {each.help}" for each in found)
    assert [mention for mention in mentions if mention not in said] == []

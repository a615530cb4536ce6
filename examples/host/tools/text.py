"""Each public function here is a tool: `a-text.Base64Encode` and so on."""

import base64
import hashlib
import re
import unicodedata
from collections import Counter


def Base64Encode(text: str) -> str:
    """Encode text as base64."""
    return base64.b64encode(text.encode()).decode()


def Base64Decode(text: str) -> str:
    """Decode base64 that holds UTF-8 text."""
    return base64.b64decode(text, validate=True).decode()


def Sha256(text: str) -> str:
    """The SHA-256 hash of text, in hexadecimal."""
    return hashlib.sha256(text.encode()).hexdigest()


def Slug(text: str) -> str:
    """Turn a title into lower-case words joined by hyphens, for a URL."""
    letters = [c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c)]
    return "-".join(_words("".join(letters)))


def Summarize(text: str, sentences: int = 1) -> str:
    """Pick the sentences that say the most.

    A sentence scores by how often the text uses its longer words. They keep their order.
    """
    parts = re.split(r"(?<=[.!?])\s+", text.strip())
    weights = Counter(word for word in _words(text) if len(word) > 3)
    scores = [sum(weights[word] for word in set(_words(part))) for part in parts]
    best = sorted(range(len(parts)), key=lambda index: -scores[index])[:sentences]
    return " ".join(parts[index] for index in sorted(best))


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.lower())

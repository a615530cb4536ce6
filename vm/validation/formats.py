"""The tests behind `@format`. Every pattern here matches in linear time."""

import re
from collections.abc import Callable
from datetime import date
from functools import cache

_LABEL = r"[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
_ATOM = r"[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]++"
_OCTET = r"(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_CLOCK = r"(?:[01][0-9]|2[0-3]):[0-5][0-9]:(?:[0-5][0-9]|60)(?:\.[0-9]++)?"
_ZONE = r"(?:[Zz]|[+-](?:[01][0-9]|2[0-3]):[0-5][0-9])"
_PATTERNS = {
    "email": rf"(?=.{{3,254}}$){_ATOM}(?:\.{_ATOM})*+@{_LABEL}(?:\.{_LABEL})++",
    "hostname": rf"(?=.{{1,253}}$){_LABEL}(?:\.{_LABEL})*+\.?",
    "uri": r"[A-Za-z][A-Za-z0-9+.-]*+:(?:[][A-Za-z0-9._~:/?#@!$&'()*+,;=-]|%[0-9A-Fa-f]{2})*+",
    "uuid": r"[0-9A-Fa-f]{8}(?:-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}",
    "ipv4": rf"{_OCTET}(?:\.{_OCTET}){{3}}",
    "ipv6": r"[0-9A-Fa-f:.]{2,45}",
    "date": _DATE,
    "time": f"{_CLOCK}{_ZONE}?",
    "date-time": f"{_DATE}[Tt]{_CLOCK}{_ZONE}",
}


@cache
def format_test(name: str) -> Callable[[str], object]:
    """A function whose result is true for text in this format."""
    matches = re.compile(_PATTERNS[name]).fullmatch
    if name not in ("date", "date-time", "ipv6"):
        return matches
    from ipaddress import IPv6Address

    read, end = (IPv6Address, None) if name == "ipv6" else (date.fromisoformat, 10)

    def test(text: str) -> object:
        try:
            return matches(text) and read(text[:end])
        except ValueError:
            return False

    return test

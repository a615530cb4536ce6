"""Two providers of `cap:email.send`."""

import smtplib
import ssl
import uuid
from email.message import EmailMessage
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

OUTBOX = Path(__file__).parents[1] / "outbox"


def send_by_smtp(to: str, subject: str, text: str, ctx: Any) -> dict[str, str]:
    """Send an email through the caller's SMTP account."""
    url = urlsplit(ctx.credential)
    user, tls = unquote(url.username or ""), ssl.create_default_context()
    with smtplib.SMTP_SSL(url.hostname or "", url.port or 465, timeout=20, context=tls) as server:
        server.login(user, unquote(url.password or ""))
        server.send_message(_message(user, to, subject, text))
    return {"to": to, "via": "smtp"}


def save_to_outbox(to: str, subject: str, text: str) -> dict[str, str]:
    """Write an email to the outbox folder in place of sending it."""
    OUTBOX.mkdir(exist_ok=True)
    path = OUTBOX / f"{uuid.uuid4().hex[:12]}.eml"
    path.write_bytes(bytes(_message("luma@localhost", to, subject, text)))
    return {"to": to, "via": f"outbox/{path.name}"}


def _message(sender: str, to: str, subject: str, text: str) -> EmailMessage:
    message = EmailMessage()
    message["From"], message["To"], message["Subject"] = sender, to, subject
    message.set_content(text)
    return message

"""The example host, from the command line."""

import base64
import shutil
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme

from tests.support.project import REPOSITORY, require_program


@pytest.fixture
def example(project):
    ignored = shutil.ignore_patterns(".luma", "outbox")
    shutil.copytree(REPOSITORY / "examples/host", project.root, dirs_exist_ok=True, ignore=ignored)
    require_program("node")
    return project


def test_the_demo_built_and_run(example):
    assert example.cli("lumac", "build", "demo.lma").status == 0
    outcome = example.cli("lumavm", "run", "demo.lumac", "--input", "input=12")
    assert outcome.value == "MTI="
    assert "encoded: MTI=\n--- trace ---\n  ✓ a-text.Base64Encode" in outcome.err
    assert "unavailable" not in outcome.err
    example.cli("lumavm", "run", "demo.lumac").fails("INPUT_INVALID", 2, "demo.lma:6:36")


def test_summarize_rows(example):
    result = example.cli("lumavm", "run", "summarize-rows.lma").value
    assert result["summaries"][0] == "I was charged twice for one order."
    assert result["teams"] == {"billing": 2, "shipping": 1}
    assert "A large refund" in (example.root / "outbox/notices.jsonl").read_text()


def test_four_planes(example):
    inputs = '{"term": "watermark", "to": "ada@example.org"}'
    result = example.cli("lumavm", "run", "four-planes.lma", "--inputs", "-", stdin=inputs).value
    assert result["due"] == "2027-01-13"
    assert "Subject: What watermark means" in (example.root / result["sent"]["via"]).read_text()


def take_mail(listener, tls):
    """The lines of one SMTP session."""
    replies = {b"EHLO": b"250-here\r\n250 AUTH PLAIN", b"AUTH": b"235 in", b"QUIT": b"221 bye"}
    with (
        tls.wrap_socket(listener.accept()[0], server_side=True) as link,
        link.makefile("rb") as sent,
    ):
        lines, in_body = [], False
        link.sendall(b"220 ready\r\n")
        for line in sent:
            lines.append(line.decode().rstrip())
            if (word := line[:4].upper()) == b"DATA":
                in_body = True
                link.sendall(b"354 go on\r\n")
            elif not in_body or line == b".\r\n":
                in_body = False
                link.sendall(replies.get(word, b"250 ok") + b"\r\n")
        return lines


def test_with_a_credential_the_mail_goes_by_smtp(example):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    example.env["SSL_CERT_FILE"] = str(example.write("ca.pem", authority.cert_pem.bytes()))
    mail = '{"to": "bo@example.org", "subject": "{{subject}}", "text": "Hello"}'
    example.write("s.lma", f"USE cap:email.send {mail} -> r\nRETURN r.via")
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as threads:
        listener.settimeout(30)
        account = "ann%40example.org:p%40ss"
        example.env["SMTP_URL"] = f"smtps://{account}@127.0.0.1:{listener.getsockname()[1]}"
        session = threads.submit(take_mail, listener, tls)
        assert example.cli("lumavm", "run", "s.lma", "--input", "subject=Hi").value == "smtp"
    login = "AUTH PLAIN " + base64.b64encode(b"\0ann@example.org\0p@ss").decode()
    assert {login, "To: bo@example.org", "Subject: Hi", "Hello"} <= set(session.result())


def test_the_contract(example):
    example.env["SET_BUT_EMPTY"] = ""
    example.write("s.lma", 'USE a-money.Split { "cents": 100, "ways": 3 } -> s\nRETURN s')
    assert example.cli("lumavm", "run", "s.lma", "--state-dir", "elsewhere").value == [34, 33, 33]


def test_a_mistake_stops_the_build(project):
    project.write("s.lma", "PRNT x\nUSE")
    project.cli("lumac", "build", "s.lma").fails("SYNTAX_ERROR", 3, "s.lma:1:1", "s.lma:2:4")

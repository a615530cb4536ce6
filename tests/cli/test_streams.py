"""The commands work whatever the locale, and however their standard streams were left."""

import pytest

SOURCE = 'input s: string = "é😀"\nprint(s)\ns'


@pytest.fixture
def shell(project):
    project.write("a.luma", SOURCE)
    return lambda command: project.cli("sh", "-c", command)


@pytest.mark.parametrize("redirection", ["2>&-", "2</dev/null", "<&-"])
def test_a_run_needs_only_its_standard_output(shell, redirection):
    assert shell(f"lumavm run a.luma {redirection}").value == "é😀"


@pytest.mark.parametrize("command", ["lumavm run", "lumac dis"])
def test_output_that_cannot_be_written_is_a_failure(shell, command):
    shell(f"{command} a.luma >&-").fails("IO_ERROR", 1)


def test_text_is_utf8_in_an_ascii_locale(project, shell):
    project.env |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert shell("lumavm run a.luma --input s=Zoë").value == "Zoë"
    assert 'default "é😀"' in shell("lumavm run a.luma --help").out


def test_a_pipe_without_end_meets_the_limit(shell):
    outcome = shell("yes | lumavm run a.luma --input-file s=- --limit file_bytes=1MB")
    outcome.fails("LIMIT_EXCEEDED", 1, "file_bytes")


def test_paths_that_are_no_files(shell):
    shell("lumac build a.luma -o .").fails("USAGE", 2, "is a folder")
    shell("ln -s loop.luma loop.luma; lumavm run loop.luma").fails("USAGE", 2, "loop.luma")
    shell("lumavm run /dev/zero").fails("ARTIFACT_INVALID", 2)


def test_an_interrupt_during_the_first_imports_is_quiet(project, shell):
    hook = """
        import os, signal, sys

        def interrupt(event, arguments):
            if event == "import" and arguments[0] == "msgspec._core":
                os.kill(os.getpid(), signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.addaudithook(interrupt)
        from luma.cli.lumavm import main
        sys.exit(main())
    """
    project.write("hook.py", hook)
    outcome = shell("python hook.py run a.luma")
    assert (outcome.status, outcome.out, outcome.err) == (130, "", "")

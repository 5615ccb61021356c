"""The command as a process: closed streams, signals, and the paths that it writes."""

import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import cofi_rs
from server_process import wait_until

COFI = [sys.executable, "-m", "cofi_rs"]
OUTPUT_COMMANDS = {
    "new.cofi": "fit ratings.csv -o",
    "lists.csv": "recommend films.cofi -o",
    "lists.txt": "recommend films.cofi -o",
    "plots.svg": "evaluate ratings.csv --plot",
}
each_output = pytest.mark.parametrize(("name", "command"), OUTPUT_COMMANDS.items())


def run_in_shell(command, **keywords):
    """Run `cofi COMMAND`, where the command may end in redirections."""
    arguments = ["sh", "-c", f'exec "$@" {command}', "sh", *COFI]
    keywords = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | keywords
    return subprocess.run(arguments, text=True, timeout=120, **keywords)


def list_files():
    return set(Path().rglob("*"))


@pytest.fixture
def broken_pipe():
    """The write end of a pipe whose read end is closed."""
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    yield write_descriptor
    os.close(write_descriptor)


@pytest.fixture
def temporary_directory(cofi, monkeypatch):
    """The TMPDIR of subprocesses, inside the working directory."""
    (directory := Path("tmp").absolute()).mkdir()
    monkeypatch.setenv("TMPDIR", str(directory))
    return directory


@pytest.mark.parametrize("command", ["info", "--help", "predict films.cofi --format csv"])
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_broken_stdout_exits_with_zero(cofi, monkeypatch, broken_pipe, command, unbuffered):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    result = run_in_shell(command, stdout=broken_pipe)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="requires /dev/full")
def test_stdout_write_error_is_reported(cofi):
    result = run_in_shell("recommend films.cofi --user 1 --format csv >/dev/full")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "No space left" in result.stderr


def test_broken_pipe_outside_stdout_is_reported(cofi, monkeypatch):
    def raise_broken_pipe(*_, **__):
        raise BrokenPipeError("connection lost")

    monkeypatch.setattr(cofi_rs.RatingModel, "fit", raise_broken_pipe)
    assert "connection lost" in cofi("fit ratings.csv -o new.cofi").error


@pytest.mark.parametrize("redirection", ["", "2>&-", "<&- >&- 2>&-", "2<ratings.csv"])
def test_fit_saves_model_with_unusable_streams(cofi, broken_pipe, redirection):
    command = f"fit ratings.csv -o new.cofi {redirection}"
    assert run_in_shell(command, stdout=broken_pipe, stderr=broken_pipe).returncode == 0
    assert list(cofi_rs.load("new.cofi").recommend()) == list(
        cofi_rs.load("films.cofi").recommend()
    )


@pytest.mark.parametrize("redirection", ["", "2>&-"])
@pytest.mark.parametrize("arguments", ["--user unknown --format csv", "-n 0", "--no-such-option"])
def test_unusable_stderr_preserves_stdout_and_status(cofi, broken_pipe, redirection, arguments):
    expected = cofi(f"recommend films.cofi {arguments}")
    assert expected.err
    result = run_in_shell(f"recommend films.cofi {arguments} {redirection}", stderr=broken_pipe)
    assert (result.returncode, result.stdout) == (expected.status, expected.out)


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
@pytest.mark.parametrize(
    "command", ["fit /dev/stdin -o new.cofi", "predict films.cofi --format json"]
)
def test_signal_during_pipe_io_leaves_no_temporary_file(
    temporary_directory, command, signal_number
):
    """`fit` blocks on an unfinished stdin, and `predict` on a full stdout."""
    original_files = list_files()
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*COFI, *command.split()], **pipes) as process:
        try:
            if command.startswith("fit"):
                process.stdin.write(b"user,item,rating\n" + b"1,2,3\n" * 500_000)
                process.stdin.flush()
            else:
                process.stdout.read(1)
            wait_until(lambda: any(temporary_directory.glob("*/*")))
            process.send_signal(signal_number)
            error_output = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    expected_status = 130 if signal_number == signal.SIGINT else -signal_number
    assert (process.returncode, error_output) == (expected_status, b"")
    assert list_files() == original_files


@each_output
def test_sigterm_during_write_leaves_no_temporary_file(temporary_directory, name, command):
    script = """if True:
        import os, signal, sys
        from cofi_rs.cli import main
        # The temporary file is complete when it is synced.
        os.fsync = lambda descriptor: signal.raise_signal(signal.SIGTERM)
        main(sys.argv[1:])
    """
    original_files = list_files()
    result = subprocess.run([sys.executable, "-c", script, *command.split(), name], timeout=120)
    assert result.returncode == -signal.SIGTERM
    assert list_files() == original_files


@each_output
def test_output_in_home_is_private_by_default_and_keeps_mode(cofi, monkeypatch, name, command):
    (home := Path("home").absolute()).mkdir()
    monkeypatch.setenv("HOME", str(home))
    assert cofi(command, f"~/{name}").status == 0
    # Plots contain no user data, so they get the default mode of a new file.
    (default_file := Path("default")).touch()
    expected_mode = stat.S_IMODE(default_file.stat().st_mode) if "--plot" in command else 0o600
    assert stat.S_IMODE((home / name).stat().st_mode) == expected_mode
    (home / name).chmod(0o640)
    assert cofi(command, f"~/{name}").status == 0
    assert stat.S_IMODE((home / name).stat().st_mode) == 0o640


def test_paths_expand_home_but_keep_other_tildes(cofi, monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    assert cofi("fit ~/ratings.csv --items ~/films.csv -o ~$new.cofi").status == 0
    Path("~$test.csv").write_bytes(Path("ratings.csv").read_bytes())
    assert cofi("evaluate ~$new.cofi ~$test.csv --plot ~").status == 0
    assert Path("item-map.png").exists()


@pytest.mark.parametrize(
    ("name", "command"), [*OUTPUT_COMMANDS.items(), ("plots/new", "evaluate ratings.csv --plot")]
)
@pytest.mark.parametrize(
    ("parent", "message"),
    [("loop", "symbolic links"), ("films.csv", "Not a directory"), ("/proc", "/proc/")],
)
def test_unwritable_directory_is_reported_before_reading(cofi, name, command, parent, message):
    """/proc stands for an unwritable directory, because mode bits do not restrict root."""
    Path("loop").symlink_to("loop")
    Path("ratings.csv").unlink()
    Path("films.cofi").unlink()
    result = cofi(command, f"{parent}/{name}")
    assert message in result.error
    assert result.err.count("\n") == 1


@each_output
def test_read_only_output_is_reported_before_reading(cofi, name, command):
    Path(name).touch(0o444)
    result = cofi(command, name)
    assert result.err == f"{result.error}\n"
    assert "read-only" in result.error


@pytest.mark.parametrize(
    "command",
    [
        "fit ratings.csv -o loop",
        "fit loop -o new.cofi",
        "fit ratings.csv --items loop -o new.cofi",
        "recommend loop",
        "recommend films.cofi --format csv -o loop",
        "evaluate ratings.csv --plot loop",
        "info loop",
        "serve loop",
    ],
)
def test_symlink_loop_is_reported_in_one_line(cofi, command):
    Path("loop").symlink_to("loop")
    assert "loop: Too many levels of symbolic links" in cofi(command).error

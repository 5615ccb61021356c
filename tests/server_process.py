"""`cofi serve` in a child process on 127.0.0.1."""

import re
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextmanager
def run_server_process(*arguments):
    """Yield a client with the attribute `process`. The process ends with SIGKILL."""
    command = [sys.executable, "-m", "cofi_rs", "serve", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            log = ""
            while not (url_match := re.search(r"http://127\.0\.0\.1:\d+", log)):
                log += (line := process.stderr.readline())
                assert line, log
            with httpx.Client(
                base_url=url_match[0], trust_env=False, verify=False, timeout=60
            ) as client:
                client.process, client.startup_log = process, log
                yield client
        finally:
            process.kill()

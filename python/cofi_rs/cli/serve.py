"""Serve a saved model over HTTP, with a demo page."""

from __future__ import annotations

import gc
import logging
import os
import sys
import time
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from cofi_rs.cli.list_options import add_novelty_argument
from cofi_rs.cli.messages import format_message
from cofi_rs.cli.paths import expand_path
from cofi_rs.event_log import LogWriter
from cofi_rs.results.text import format_printable
from cofi_rs.state.training_data import RepeatedPairsWarning

_logger = logging.getLogger(__name__)

# At Python's default of 5 ms, the event loop would wait that long for the GIL after each system
# call while a worker thread is busy.
_GIL_SWITCH_INTERVAL_SECONDS = 0.0002
# With the default thresholds, the short-lived objects of event batches keep triggering collections,
# each of which pauses every request.
_GC_THRESHOLDS = (20_000, 20, 1000)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=expand_path, metavar="MODEL", help="a file from cofi fit; reloaded on change")
    add("--host", default="127.0.0.1", help="127.0.0.1 by default; non-loopback requires a token")
    add("--port", type=int, default=8000, help="8000 by default; 0 selects a free port")
    add(
        "--token-file",
        type=expand_path,
        metavar="FILE",
        help="read the token from FILE, not COFI_TOKEN",
    )
    add("--event-log", type=expand_path, metavar="FILE", help="accept writes, and store them here")
    add("--access-log", action="store_true", help="log each request, without ids, to stderr")
    add("--threads", type=int, metavar="N", help="request threads; by default one per core")
    add_novelty_argument(parser)


def run_command(options: Namespace) -> None:
    from cofi_rs import serve

    # A full collection holds the GIL, and would otherwise traverse every imported module.
    gc.freeze()
    policy = serve.AccessPolicy(options.host, _read_token(options.token_file))
    with ExitStack() as resources:
        resources.enter_context(_configure_logging(options))
        event_log = None
        if options.event_log is not None:
            event_log = resources.enter_context(closing(LogWriter(options.event_log)))
        reloader = serve.ModelReloader(options.model, options.novelty, event_log)
        app = serve.create_app(reloader, policy, options.threads)
        listener = resources.enter_context(serve.create_listener(policy, options.port))
        sys.setswitchinterval(_GIL_SWITCH_INTERVAL_SECONDS)
        gc.set_threshold(*_GC_THRESHOLDS)
        url = f"http://{policy.url_host}:{listener.getsockname()[1]}/"
        _logger.info(
            "serving %s at %s%s, version %s; Ctrl-C stops",
            format_printable(options.model),
            url,
            " with a token" if policy.requires_token else "",
            reloader.snapshot.version,
        )
        serve.create_server(app).run([listener])


@contextmanager
def _configure_logging(options: Namespace) -> Iterator[None]:
    """Write log records and warnings to stderr, each with its time in UTC."""
    from cofi_rs.serve.monitoring import ACCESS_LOGGER_NAME

    def log_warning(message: Warning | str, *_: object, **__: object) -> None:
        text = message if isinstance(message, str) else format_message(message, options)
        _logger.warning("%s", format_printable(text))

    formatter = logging.Formatter(
        "%(asctime)s.%(msecs)03dZ %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S"
    )
    formatter.converter = time.gmtime
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    logging.getLogger("cofi_rs").setLevel(logging.INFO)
    logging.getLogger(ACCESS_LOGGER_NAME).setLevel(
        logging.INFO if options.access_log else logging.WARNING
    )
    # `main` restores the warning state.
    warnings.showwarning = log_warning
    # A live rating that replaces another in the same batch is normal.
    warnings.simplefilter("ignore", RepeatedPairsWarning)
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)


def _read_token(token_path: str | None) -> str | None:
    """There is no --token option, because a process's arguments are visible to other users."""
    if token_path is None:
        return os.environ.get("COFI_TOKEN") or None
    return Path(token_path).read_text("utf-8-sig", errors="replace").strip()

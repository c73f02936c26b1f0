"""Starting the server: its address, its token and its models."""

import ipaddress
import logging
import os
import signal
import socket
from contextlib import nullcontext
from importlib.util import find_spec
from typing import Any

lazy import uvicorn

from hf_ltl.errors import InputError
from hf_ltl.logic.rules import Rules
from hf_ltl.logs import LogOptions
from hf_ltl.modeling import LTLModel
from hf_ltl.options import format_option
from hf_ltl.serving.live_worklist import LiveWorklist
from hf_ltl.tensors import DeviceLike, select_device
from hf_ltl.workflows.predict import create_predictor, split_options
from hf_ltl.writing import expand_path
lazy from hf_ltl.serving.app import create_app

logger = logging.getLogger(__name__)

TOKEN_VARIABLE = "HF_LTL_TOKEN"


def serve(
    model: str | os.PathLike[str],
    source: str | os.PathLike[str] | None = None,
    log_options: LogOptions | None = None,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    rules: str | os.PathLike[str] | None = None,
    device: DeviceLike = None,
    **options: Any,
) -> None:
    """Answer HTTP requests until SIGINT or SIGTERM, and then finish those in progress.

    Args:
        model: A model directory, or the id of a Hub repository.
        source: A log file to follow, for `GET /` and `GET /cases/{id}`.
        log_options: How to read that file and the events of a request. The model's stored options are the defaults.
        host: The address to bind to. Any other than loopback requires a token in the variable `HF_LTL_TOKEN`.
        port: The port, or 0 for any free one.
        rules: A rule file, to replace the rules of the model.
        device: Where the model runs. By default, an accelerator if there is one.
        **options: The options of `predict` for the worklist of `source`.

    Raises:
        InputError: If the extra `serve` is not installed, the address cannot be used, or an input cannot be read.
    """
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise InputError("this needs the extra `serve`. Install hf-ltl with it, or run: pip install fastapi uvicorn")
    if options and source is None:
        raise InputError(
            f"{format_option(next(iter(options)))} applies to the worklist of "
            f"{format_option('source', flag='--log')}. A request has its own options"
        )
    token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
    with _bind_socket(host, port, token) as server_socket:

        def load_predictor() -> Any:
            custom_rules = None if rules is None else Rules.load(expand_path(rules))
            return create_predictor(LTLModel.from_pretrained(model).to(select_device(device)), custom_rules, False)

        worklist = None
        if source is not None:
            # A predictor is not thread-safe. With its own, a long update of the worklist delays no request.
            worklist_predictor = load_predictor()
            worklist = LiveWorklist(
                worklist_predictor, expand_path(source), log_options, *split_options(worklist_predictor, options)
            )
        address, bound_port = server_socket.getsockname()[:2]
        host_names = {"localhost", "127.0.0.1", "::1", host.lower()} if _is_loopback(address) else None
        app = create_app(load_predictor(), log_options, worklist, token, host_names)
        server_socket.listen()
        logger.info("Listening on http://%s:%d", f"[{host}]" if ":" in host else host, bound_port)
        with worklist.watch_file() if worklist else nullcontext():
            _run_server(app, server_socket)


def _run_server(app: Any, server_socket: socket.socket) -> None:
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none", lifespan="off"))
    # After its shutdown, uvicorn raises the signal again, which by default would make a clean stop look like a failure.
    previous_handler = signal.signal(signal.SIGTERM, server.handle_exit)
    try:
        server.run([server_socket])
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _bind_socket(host: str, port: int, token: str | None) -> socket.socket:
    if not 0 <= port <= 65_535:
        raise InputError(f"{format_option('port')} must be from 0 to 65535, not {port}")
    if not (token or _is_loopback(host)):
        raise InputError(
            f"{format_option('host', host)} is not a loopback address, so others could read the log. "
            f"Set the environment variable {TOKEN_VARIABLE} to a secret that every request must send"
        )
    server_socket = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    server_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
    try:
        server_socket.bind((host, port))
    except OSError as error:
        server_socket.close()
        raise InputError(f"cannot listen on {host!r}, port {port}: {error.strerror}") from None
    return server_socket


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"

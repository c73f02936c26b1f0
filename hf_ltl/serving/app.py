"""The HTTP routes."""

import asyncio
import json
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse

from hf_ltl.decoding.predictor import Predictor
from hf_ltl.errors import InputError
from hf_ltl.logs import LogOptions
from hf_ltl.reports.page import insert_notice
from hf_ltl.serving.guards import RequestLimiter, check_host, check_token, read_json_body
from hf_ltl.serving.live_worklist import LiveWorklist, WorklistVersion
from hf_ltl.serving.prediction_request import handle_prediction_request

_RESPONSE_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


def create_app(
    predictor: Predictor,
    log_options: LogOptions | None = None,
    worklist: LiveWorklist | None = None,
    token: str | None = None,
    host_names: Collection[str] | None = None,
) -> FastAPI:
    """Create the ASGI application.

    Args:
        predictor: Answers `POST /predict`. No other thread may use it.
        log_options: The defaults for reading the events of a request.
        worklist: Answers `GET /` and `GET /cases/{id}`.
        token: The secret that every request must send, or None.
        host_names: The allowed names in the `Host` header, or None to allow any.

    Returns:
        The application. An error's reply is an object whose `detail` names the cause.
    """

    async def check_access(request: Request) -> None:
        if host_names is not None:
            check_host(request, host_names)
        if token is not None:
            check_token(request, token)

    app = FastAPI(dependencies=[Depends(check_access)], openapi_url=None)
    limiter = RequestLimiter()
    executor = ThreadPoolExecutor(max_workers=1)

    def get_worklist_version() -> WorklistVersion:
        if worklist is None:
            raise HTTPException(404, "the server was started without --log. Send events to POST /predict")
        return worklist.version

    @app.get("/health")
    async def get_health() -> Response:
        version = worklist and worklist.version
        return _create_json_response(
            {"status": "ok"} | ({"as_of": version.as_of, "notice": version.notice} if version else {})
        )

    @app.post("/predict")
    async def post_prediction(request: Request) -> Response:
        with limiter.acquire():
            body = await read_json_body(request)
            try:
                result = await asyncio.wrap_future(
                    executor.submit(handle_prediction_request, predictor, log_options, body)
                )
            except InputError as error:
                return _create_json_response({"detail": str(error)}, 422)
        return _create_json_response(result)

    @app.get("/")
    async def get_page() -> Response:
        version = get_worklist_version()
        page = insert_notice(version.page, version.notice) if version.notice else version.page
        return HTMLResponse(page, headers=_RESPONSE_HEADERS)

    @app.get("/cases/{case_id:path}")
    async def get_case(case_id: str) -> Response:
        version = get_worklist_version()
        if case_id not in version.predictions_by_id:
            raise HTTPException(404, f"the log has no case {case_id!r:.200}")
        response = _create_json_response(version.predictions_by_id[case_id])
        response.headers["X-Log-Status"] = "stale" if version.notice else "current"
        return response

    return app


def _create_json_response(content: Any, status_code: int = 200) -> Response:
    """Serialize as `predict --json` does. Its ASCII escapes can hold any string of a request."""
    return Response(json.dumps(content), status_code, _RESPONSE_HEADERS, "application/json")

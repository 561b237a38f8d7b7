"""A model behind HTTP."""

import json
import socket
from typing import Any

import numpy as np
import uvicorn
from fastapi import FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from tokitai_verify.errors import InputError
from tokitai_verify.experts.data import LARGEST
from tokitai_verify.experts.predictor import Predictor
from tokitai_verify.experts.sources import listed

_SECONDS_TO_FINISH = 5


async def _body(request: Request, most: int) -> bytes:
    """A chunked body declares no length, so it is counted as it comes."""
    refusal, body = HTTPException(413, f"a request may have at most {most} bytes"), bytearray()
    if int(request.headers.get("content-length", 0)) > most:
        raise refusal
    try:
        async for chunk in request.stream():
            if len(body) + len(chunk) > most:
                raise refusal
            body += chunk
    except ClientDisconnect:
        raise HTTPException(400, "the body was cut short") from None
    return bytes(body)


def _row(predictor: Predictor, number: int, row: Any) -> list[float]:
    schema, width = predictor.card.schema, predictor.card.mixture.inputs
    names = schema.features if schema.named else range(1, width + 1)
    if isinstance(row, dict) and schema.named:
        if lacking := [name for name in names if name not in row]:
            raise InputError(f"row {number} lacks {listed(lacking)}")
        row = [row[name] for name in names]
    if not isinstance(row, list) or len(row) != width:
        raise InputError(f"row {number} must be a list of {width} numbers")
    for name, value in zip(names, row, strict=True):
        if type(value) not in (int, float) or not abs(value) <= LARGEST:
            raise InputError(f"row {number}, column {name!r}: {value!a:.40} is not a finite f32")
    return row


def _answer(predictor: Predictor, body: bytes, most_rows: int) -> JSONResponse:
    try:
        request = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"the body is not JSON: {error}") from None
    rows = request.get("inputs") if isinstance(request, dict) else None
    rows = [rows] if isinstance(rows, dict) else rows
    if not (isinstance(rows, list) and rows):
        raise HTTPException(422, 'the body must be {"inputs": [row, ...]}, with at least one row')
    rows = rows if isinstance(rows[0], list | dict) else [rows]
    if len(rows) > most_rows:
        raise HTTPException(413, f"a request may have at most {most_rows} rows, not {len(rows)}")
    try:
        x = np.array([_row(predictor, *each) for each in enumerate(rows, 1)], np.float32)
        return JSONResponse(predictor.answers(predictor(x)))
    except InputError as error:
        raise HTTPException(422, str(error)) from None


def application(predictor: Predictor, most_bytes: int, most_rows: int) -> FastAPI:
    app, card = FastAPI(openapi_url=None), predictor.card

    @app.get("/healthz")
    async def healthz() -> dict[str, Any]:
        return {
            "status": "ok",
            "inputs": card.mixture.inputs,
            "columns": card.schema.features if card.schema.named else None,
            "outputs": card.mixture.outputs,
            "classes": card.schema.classes,
            "max_bytes": most_bytes,
            "max_rows": most_rows,
        }

    @app.post("/infer")
    async def infer(request: Request) -> JSONResponse:
        body = await _body(request, most_bytes)
        return await run_in_threadpool(_answer, predictor, body, most_rows)

    return app


def listening(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except (OSError, OverflowError, TypeError) as error:
        raise InputError(f"cannot listen on port {port} of {host}: {error}") from None


def server_of(app: FastAPI) -> uvicorn.Server:
    config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=_SECONDS_TO_FINISH)
    return uvicorn.Server(config)

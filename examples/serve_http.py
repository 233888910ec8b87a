"""Serves a saved model over HTTP. The workers are forked after it is loaded, and share its weights.

    pip install flask gunicorn
    gunicorn --preload --workers 4 --bind 127.0.0.1:8000 --pythonpath examples \\
        'serve_http:create_app("MODEL")'
    curl 127.0.0.1:8000/model
    curl 127.0.0.1:8000/predict -F data=@image.npy -o outputs.npz

A request holds a .npy file for each input, under the input's name. The answer holds each output
under its name, with its position added if names repeat. Nobody is authenticated.
"""

from __future__ import annotations

import io
from typing import Any

import flask
import numpy as np
from werkzeug.exceptions import BadRequest, HTTPException

try:
    from subgraph_ext_runtime import Predictor
except ImportError:
    from subgraph_ext import Predictor

MAX_REQUEST_BYTES = 8 << 20  # this also bounds a call's time and memory


def read_array(name: str, file: Any) -> np.ndarray:
    try:
        array = np.lib.format.read_array(io.BytesIO(file.read()), allow_pickle=False)
    except Exception as error:  # NumPy raises many kinds for a damaged header
        raise BadRequest(f"'{name}' is not a .npy file: {error}") from None
    if not array.size:
        raise BadRequest(f"'{name}' is empty")
    return array


def create_app(model: str) -> flask.Flask:
    predictor = Predictor(model, threads=1)  # the workers supply the parallelism
    ports = {"inputs": predictor.inputs, "outputs": predictor.outputs}
    keys = [port.name for port in ports["outputs"]]
    if len(set(keys)) < len(keys):  # as when one layer is applied twice
        keys = [f"{key}_{index}" for index, key in enumerate(keys)]
    app = flask.Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST_BYTES

    @app.get("/model")
    def describe() -> Any:
        return {
            role: [{**port._asdict(), "dtype": str(port.dtype)} for port in some]
            for role, some in ports.items()
        }

    @app.post("/predict")
    def predict() -> Any:
        inputs = {}
        for name, file in flask.request.files.items(multi=True):
            if name in inputs:
                raise BadRequest(f"'{name}' was given twice")
            inputs[name] = read_array(name, file)
        try:
            outputs = predictor(inputs)
        except (TypeError, ValueError, RuntimeError) as error:  # wrong names, values or shapes
            raise BadRequest(str(error)) from None
        arrays = outputs if isinstance(outputs, list) else [outputs]
        body = io.BytesIO()
        np.savez(body, **dict(zip(keys, arrays)))
        return flask.Response(body.getvalue(), mimetype="application/octet-stream")

    @app.errorhandler(HTTPException)
    def refuse(error: HTTPException) -> Any:
        return {"error": error.description}, error.code

    return app

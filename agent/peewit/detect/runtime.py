"""The one place that opens onnxruntime sessions."""

import os
import re

# onnxruntime reports home unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

from peewit.errors import PeewitError

# A tensor stored in another file has an entry with the key "location". In protobuf that key follows its length:
# the byte 8, or a padded varint that ends in 0. JSON metadata can hold neither byte.
_EXTERNAL_TENSOR = re.compile(rb"[\x00\x08]location")
_FATAL_ONLY = 4


def open_session(model: bytes) -> onnxruntime.InferenceSession:
    """A single-threaded session that neither spins nor hoards memory."""
    if _EXTERNAL_TENSOR.search(model):
        raise PeewitError("the model refers to other files")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.inter_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    options.log_severity_level = _FATAL_ONLY
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"], enable_fallback=False)
    except Exception as error:  # onnxruntime's errors share no other base
        raise PeewitError(f"not a usable ONNX model: {' '.join(str(error).split())[:200]}") from error

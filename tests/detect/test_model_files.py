import json

import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from peewit.detect.model import Model, load_model, model_path
from peewit.detect.settings import DetectionSettings
from peewit.errors import PeewitError
from peewit.pipeline import Pipeline
from support.traffic import alerts_of, port_scan

CONTENT = model_path("default").read_bytes()
SCAN = port_scan(0, "192.168.1.50", "192.168.1.20", 30)[:30]


def with_metadata(**changes):
    model = onnx.load_model_from_string(CONTENT)
    [entry] = model.metadata_props
    entry.value = json.dumps(json.loads(entry.value) | changes)
    return model.SerializeToString()


def with_external_tensor():
    model = onnx.load_model_from_string(CONTENT)
    tensor = model.graph.initializer[0]
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="secret.bin")
    return model.SerializeToString()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not a usable ONNX model"),
        (CONTENT[:900], "not a usable ONNX model"),
        (with_metadata(features=["ttl", "resets"]), "cannot compute: 'ttl'"),
        (with_metadata(features=["resets"]), "does not take its 1 features"),
        (with_metadata(classes=["benign", "dos"]), "probability for its 2 classes"),
        (with_metadata(format_version=2), "format version 2"),
        (with_metadata(catalogue_version=99), "catalogue version 99"),
        (with_metadata(catalogue_version=None), "--map"),
        (with_external_tensor(), "refers to other files"),
    ],
    ids=range(9),
)
def test_an_unfit_model_is_refused_by_cause(tmp_path, content, cause):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(PeewitError, match=cause):
        load_model(tmp_path / "m.onnx")


def test_a_giant_model_is_refused_unread(tmp_path):
    with (tmp_path / "m.onnx").open("wb") as file:
        file.truncate(4 << 30)
    with pytest.raises(PeewitError, match="limit of 64 MB"):
        load_model(tmp_path / "m.onnx")


NAMES = st.sampled_from(["benign", "dos", "recon", "resets", "source_ports_probed", ""])
VALUES = (
    st.none()
    | st.floats()
    | st.integers()
    | st.lists(NAMES, min_size=5, max_size=5)
    | st.dictionaries(NAMES, st.floats())
)


@settings(max_examples=300)
@given(st.sampled_from(["classes", "thresholds", "usual", "quality", "kind", "catalogue_version", "training"]), VALUES)
def test_odd_metadata_is_refused_or_works(field, value):
    try:
        model = Model(with_metadata(**{field: value}), "odd")
    except PeewitError:
        return
    pipeline = Pipeline(model, DetectionSettings(), "test", replay=True)
    assert all(json.loads(alert.model_dump_json())["id"] for alert in alerts_of(SCAN, pipeline=pipeline))

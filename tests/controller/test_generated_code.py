import pytest

from wiresum.controller.reports import generate as reports
from wiresum.rpc.generate import SOURCE_ROOT, generate


def test_the_committed_code_is_what_the_proto_generates(tmp_path):
    pytest.importorskip("grpc_tools", reason="grpcio-tools is not installed")
    generate(tmp_path)
    fresh = {path.name: path.read_text() for path in (tmp_path / "wiresum/rpc").iterdir()}
    committed = {
        path.name: path.read_text() for path in (SOURCE_ROOT / "wiresum/rpc").glob("*_pb2*")
    }
    assert committed == fresh, "run `python hostlib/wiresum/rpc/generate.py`"


def test_the_committed_reports_are_what_the_proto_generates():
    pytest.importorskip("grpc_tools", reason="grpcio-tools is not installed")
    committed = reports.OUTPUT.read_text()
    assert committed == reports.generate(), "run `python -m wiresum.controller.reports.generate`"

"""Regenerates the committed code and stubs from controller.proto. Needs the `dev` extra."""

import subprocess
import sys
import sysconfig
from pathlib import Path

SOURCE_ROOT = Path(__file__).resolve().parents[2]


def generate(output_root: Path) -> None:
    """Writes the generated files under `output_root`/wiresum/rpc."""
    scripts = Path(sysconfig.get_path("scripts"))
    plugins = [f"--plugin={scripts}/protoc-gen-{name}" for name in ("mypy", "mypy_grpc")]
    outputs = [
        f"--{name}_out={output_root}" for name in ("python", "grpc_python", "mypy", "mypy_grpc")
    ]
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{SOURCE_ROOT}"]
    subprocess.run(
        [*protoc, *plugins, *outputs, "wiresum/rpc/controller.proto"], check=True, timeout=120
    )


if __name__ == "__main__":
    generate(SOURCE_ROOT)

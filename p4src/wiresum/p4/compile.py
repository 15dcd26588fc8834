"""Compiles the P4 source with p4c: `python -m wiresum.p4.compile`."""

import hashlib
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from wiresum.p4 import PROFILES, STANDARD, Profile

COMPILER = "p4c-bm2-ss"
SOURCE = Path(__file__).parent / "source"
DIGEST_PATH = STANDARD.json_path.with_name("source.sha256")
_COMPILER_SECONDS = 900


class CompileError(Exception):
    """p4c is missing, or refused the program."""


def source_digest() -> str:
    """Identifies what was compiled, so that stale output shows even without p4c."""
    digest = hashlib.sha256(repr(PROFILES).encode())
    for path in sorted(SOURCE.glob("*.p4")):
        digest.update(path.name.encode() + path.read_bytes())
    return digest.hexdigest()


def is_stale() -> bool:
    """Whether the source has changed since it was last compiled."""
    return DIGEST_PATH.read_text().strip() != source_digest()


def compile_program(program: Path, *options: str) -> tuple[str, str]:
    """Return a v1model program's BMv2 JSON, free of this machine's paths, and its P4Info."""
    if shutil.which(COMPILER) is None:
        raise CompileError(f"{COMPILER} is not on PATH; `wiresum doctor` says how to get it")
    with tempfile.TemporaryDirectory() as folder:
        config, p4info = Path(folder, "out.json"), Path(folder, "out.txtpb")
        command = [COMPILER, *options, "-o", str(config), "--p4runtime-files", str(p4info)]
        try:
            done = subprocess.run(
                [*command, program.name],
                cwd=program.parent,
                capture_output=True,
                text=True,
                timeout=_COMPILER_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise CompileError(f"{COMPILER} took more than {_COMPILER_SECONDS} s") from None
        if done.returncode:
            raise CompileError(f"{COMPILER} refused {program.name}:\n{done.stderr}")
        pipeline = json.loads(config.read_text(), object_hook=_without_source_info)
        pipeline["program"] = program.name
        return json.dumps(pipeline, separators=(",", ":")) + "\n", p4info.read_text()


def compile_profile(profile: Profile) -> tuple[str, str]:
    sizes = (f"-DBLOCKS={profile.blocks}", f"-DSLOTS={profile.slots}")
    return compile_program(SOURCE / "wiresum.p4", "--Werror", *sizes)


def _without_source_info(node: dict[str, Any]) -> dict[str, Any]:
    node.pop("source_info", None)
    return node


def main() -> None:
    """Writes nothing unless every profile compiles."""
    outputs = {}
    for profile in PROFILES:
        print(f"Compiling the {profile.name} profile", file=sys.stderr, flush=True)
        try:
            outputs[profile] = compile_profile(profile)
        except CompileError as error:
            sys.exit(str(error))
    for profile, (config, p4info) in outputs.items():
        profile.json_path.write_text(config)
        profile.p4info_path.write_text(p4info)
    DIGEST_PATH.write_text(source_digest() + "\n")


if __name__ == "__main__":
    main()

"""The codec's float32 short cuts give the bits of plain arithmetic in doubles."""

import subprocess
from pathlib import Path

import pytest

NATIVE = Path(__file__).parents[2] / "hostlib/wiresum/native"


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        "-O3 -fno-math-errno",  # As the build has it.
        "-O1 -fsanitize=address,undefined -fno-sanitize-recover=all",
    ],
)
def test_every_exponent_and_job_size(flags, tmp_path):
    sources = [Path(__file__).with_name("codec_bits.c"), *NATIVE.glob("codec/*.c")]
    command = ["cc", *flags.split(), "-ffp-contract=off", "-I", NATIVE]
    program = tmp_path / "codec_bits"
    subprocess.run([*command, *sources, "-lm", "-o", program], check=True)
    result = subprocess.run([program], capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stdout + result.stderr
    assert int(result.stdout) > 20_000

#!/bin/sh
# Names whatever `make demo` and `make test` need and cannot install themselves.

status=0
missing() {
    echo "wiresum needs $1" >&2
    status=1
}

[ "$(uname -s)" = Linux ] || missing "Linux; on other systems use a virtual machine or a container"
command -v "${CC%% *}" >/dev/null ||
    missing "a C compiler, and '$CC' was not found (Debian and Ubuntu: apt install gcc libc6-dev)"

if ! command -v "$PYTHON" >/dev/null; then
    missing "Python 3.11 or later, and '$PYTHON' was not found; choose one with PYTHON=..."
elif ! "$PYTHON" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    missing "Python 3.11 or later, not $("$PYTHON" -V 2>&1); choose one with PYTHON=..."
else
    "$PYTHON" -c 'import ensurepip, venv' 2>/dev/null ||
        missing "Python's venv module (Debian and Ubuntu: apt install python3-venv)"
    [ -f "$("$PYTHON" -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h" ] ||
        missing "Python's C headers (Debian and Ubuntu: apt install python3-dev)"
fi
exit $status

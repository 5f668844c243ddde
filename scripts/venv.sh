# shellcheck shell=sh
# Sourced from the repository's root: creates .venv with the pinned Python packages, and activates it.
# A C compiler and a Python from any source will do, so that a machine which has both needs no root.
if [ "${OS-}" = Windows_NT ]; then
    system_python=python venv_programs=.venv/Scripts
    export PYTHONUTF8=1
else
    system_python=python3 venv_programs=.venv/bin
fi
command -v cc >/dev/null || scripts/apt-install.sh gcc libc6-dev
if ! cmp -s scripts/requirements.txt .venv/requirements.txt; then
    if ! "$venv_programs/python" -c 'import pip' 2>/dev/null; then
        "$system_python" -c 'import ensurepip' 2>/dev/null || scripts/apt-install.sh python3-venv
        "$system_python" -m venv .venv
    fi
    "$venv_programs/python" -m pip install --quiet --disable-pip-version-check -r scripts/requirements.txt
    cp scripts/requirements.txt .venv/
fi
# shellcheck source=/dev/null
. "$venv_programs/activate"
export PYTHONDONTWRITEBYTECODE=1 ORT_DISABLE_TELEMETRY=1

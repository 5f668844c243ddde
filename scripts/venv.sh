# Sourced from the repository's root: creates .venv with the pinned Python packages, and activates it.
# A C compiler and a Python from any source will do, so that a machine which has both needs no root.
command -v cc >/dev/null || scripts/apt-install.sh gcc libc6-dev
if ! cmp -s scripts/requirements.txt .venv/requirements.txt; then
    python3 -c 'import ensurepip' 2>/dev/null || scripts/apt-install.sh python3-venv
    python3 -m venv .venv
    .venv/bin/pip install --quiet --disable-pip-version-check -r scripts/requirements.txt
    cp scripts/requirements.txt .venv/
fi
. .venv/bin/activate
export PYTHONDONTWRITEBYTECODE=1 ORT_DISABLE_TELEMETRY=1

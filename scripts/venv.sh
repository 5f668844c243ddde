# Sourced from the repository's root: creates .venv with the pinned Python packages, and activates it.
if ! cmp -s scripts/requirements.txt .venv/requirements.txt; then
    python3 -m venv .venv
    .venv/bin/pip install --quiet --disable-pip-version-check -r scripts/requirements.txt
    cp scripts/requirements.txt .venv/
fi
. .venv/bin/activate
export PYTHONDONTWRITEBYTECODE=1 ORT_DISABLE_TELEMETRY=1

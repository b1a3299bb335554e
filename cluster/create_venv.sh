#!/usr/bin/env bash
# Usage: create_venv.sh PYTHON_VERSION DIRECTORY
# Creates a virtual environment. PYTHON_VERSION is 3.N or 3.N.PATCH. If it is not installed, uv downloads it.
set -euo pipefail
version=$1
directory=$2
python=python$(cut -d. -f1,2 <<< "$version")
installed_release=$("$python" -c 'import ensurepip, platform; print(platform.python_version())' 2>/dev/null || true)
if [[ "$installed_release." == "$version".* ]]; then
    "$python" -m venv --clear "$directory"
else
    bootstrap_directory=$(mktemp -d)
    trap 'rm -rf "$bootstrap_directory"' EXIT
    # A version manager may resolve `python3` from .python-version, so it runs outside the checkout.
    (cd "$bootstrap_directory" && python3 -m venv . && bin/pip install --quiet uv)
    "$bootstrap_directory/bin/uv" venv --quiet --clear --python "$version" "$directory"
    "$directory/bin/python" -m ensurepip --default-pip
fi

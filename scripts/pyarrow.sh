#!/usr/bin/env bash
# Runs Python with pyarrow and fastavro, which the tests compare weir's files with. It needs Python's venv module.
set -euo pipefail

packages=(pyarrow==27.0.0 fastavro==1.16.0 cramjam==2.15.1)
venv=${XDG_CACHE_HOME:-$HOME/.cache}/weir/pyarrow

if [[ ! -f $venv/packages || $(<"$venv/packages") != "${packages[*]}" ]]; then
    python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet "${packages[@]}" >&2
    echo "${packages[*]}" >"$venv/packages"
fi
exec "$venv/bin/python" "$@"

#!/usr/bin/env bash
# Runs MinIO, an S3-compatible store. Unless `minio` is on the PATH, micromamba fetches it from conda-forge.
#
#   scripts/minio.sh fetch                    downloads MinIO, unless it is there
#   scripts/minio.sh run [DIR [PORT [HOST]]]  serves the bucket `lake` to the user `weir`, whose secret key is `hunter2hunter2`
#
# `run` listens on 127.0.0.1 by default, keeps its data in DIR, and stops when its standard input closes.
set -euo pipefail

version=2025.01.20.14.49.07
cache=${XDG_CACHE_HOME:-$HOME/.cache}/weir
PATH=$PATH:$cache/minio/bin

fetch() {
    command -v minio >/dev/null ||
        micromamba create --quiet --yes --prefix "$cache/minio" --channel conda-forge "minio-server=$version" >&2
}

run() {
    local dir=${1:-$cache/minio-data} port=${2:-9000} host=${3:-127.0.0.1}
    mkdir -p "$dir/data/lake"
    MINIO_ROOT_USER=weir MINIO_ROOT_PASSWORD=hunter2hunter2 MINIO_BROWSER=off MINIO_UPDATE=off MINIO_CI_CD=on \
        minio server --quiet --address "$host:$port" --certs-dir "$dir/certs" "$dir/data" &
    server=$!
    trap 'kill -9 $server; wait $server' EXIT
    cat >/dev/null
}

case ${1:-} in
fetch) fetch ;;
run) fetch; run "${@:2}" ;;
*) sed -n '2,7s/^# \?//p' "$0" >&2 && exit 2 ;;
esac

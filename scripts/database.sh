#!/usr/bin/env bash
# Runs a PostgreSQL or MariaDB server on 127.0.0.1, for tests and for trying weir out.
#
#   scripts/database.sh postgres|mariadb DIR PORT
#
# It needs openssl, and Debian's postgresql or mariadb-server-core or their like. The data is kept in DIR. The user is
# `weir`, with the password `weir-password`, and so is the database. TLS is offered, for `localhost`, with DIR/server.crt.
# The server is killed when standard input closes, so it never outlives whoever started it. In a terminal, press Ctrl-D.
set -euo pipefail

[[ $# == 3 && $1 =~ ^(postgres|mariadb)$ ]] || { sed -n '2,8s/^# \?//p' "$0" >&2 && exit 2; }
mkdir -p "$2"
kind=$1 dir=$(realpath "$2") port=$3
PATH=$PATH:/usr/sbin:$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -1)
cd "$dir"

# Neither server runs as root.
as_owner=()
if [[ $EUID == 0 ]]; then
    chown nobody .
    as_owner=(setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups)
fi

[[ -f server.crt ]] || "${as_owner[@]}" openssl req -x509 -newkey rsa:2048 -nodes -days 3650 -subj /CN=localhost \
    -addext subjectAltName=DNS:localhost -keyout server.key -out server.crt 2>/dev/null

if [[ $kind == postgres ]]; then
    if [[ ! -d data ]]; then
        echo weir-password >password
        "${as_owner[@]}" initdb --pgdata=data --username=weir --pwfile=password --auth=scram-sha-256 --encoding=UTF8 \
            --locale=C --no-sync >/dev/null
        "${as_owner[@]}" postgres --single -D data postgres <<<'CREATE DATABASE weir' >/dev/null
    fi
    server=(postgres -D data -p "$port" -c listen_addresses=127.0.0.1 -c unix_socket_directories=
        -c ssl=on -c ssl_cert_file="$dir/server.crt" -c ssl_key_file="$dir/server.key")
    # Its children end too, with no checkpoint.
    kill_signal=QUIT
else
    settings=(--no-defaults --datadir="$dir/data" --innodb-log-file-size=32M --character-set-server=utf8mb4)
    [[ -d data ]] || "${as_owner[@]}" mariadb-install-db "${settings[@]}" --skip-test-db --skip-name-resolve >/dev/null
    cat >start.sql <<SQL
CREATE DATABASE IF NOT EXISTS weir;
GRANT ALL ON *.* TO 'weir'@'127.0.0.1' IDENTIFIED BY 'weir-password' WITH GRANT OPTION;
SQL
    server=(mariadbd "${settings[@]}" --port="$port" --bind-address=127.0.0.1 --socket="$dir/socket" --skip-name-resolve
        --init-file="$dir/start.sql" --ssl-cert="$dir/server.crt" --ssl-key="$dir/server.key")
    kill_signal=KILL
fi

"${as_owner[@]}" "${server[@]}" &
pid=$!
trap 'kill -$kill_signal $pid; wait $pid' EXIT
cat >/dev/null

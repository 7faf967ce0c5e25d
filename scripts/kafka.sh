#!/usr/bin/env bash
# Runs a one-node Apache Kafka broker on 127.0.0.1, for tests and for trying weir out. It needs Java 17 and Maven.
#
#   scripts/kafka.sh fetch                        downloads Kafka, unless it is there
#   scripts/kafka.sh run [DIR [PORT [CONTROLLER_PORT [SETTING…]]]]
#
# `run` keeps its data in DIR and stops when its standard input closes, so it never outlives whoever started it.
# In a terminal, Ctrl-D or Ctrl-C stops it, and the line `crash` kills it.
# A SETTING is the broker's NAME=VALUE, or the storage tool's --NAME=VALUE.
set -euo pipefail

# Kafka 4.3 and 4.4 can drop the markers of a transaction while the broker restarts.
version=4.2.2
cache=${XDG_CACHE_HOME:-$HOME/.cache}/weir
libs=$cache/kafka-$version

fetch() {
    [[ -d $libs ]] && return
    mkdir -p "$cache"
    local work
    work=$(mktemp -d "$cache/fetch.XXXXXX")
    cat >"$work/pom.xml" <<POM
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>weir</groupId><artifactId>broker</artifactId><version>0</version>
  <dependencies>
    <dependency><groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>$version</version></dependency>
    <dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version></dependency>
  </dependencies>
</project>
POM
    mvn --batch-mode --quiet --file "$work/pom.xml" dependency:copy-dependencies -DoutputDirectory="$work/libs" >&2
    [[ -d $libs ]] || mv "$work/libs" "$libs"
    rm -r "$work"
}

run() {
    local dir=${1:-$cache/kafka-data} port=${2:-9092} controller=${3:-9093}
    local java=(java -Xmx512m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Dorg.slf4j.simpleLogger.defaultLogLevel=warn -cp "$libs/*")
    local setting settings=() format=(format --cluster-id d2Vpci10ZXN0LWJyb2tlcg --config "$dir/server.properties")
    for setting in "${@:4}"; do
        if [[ $setting == --* ]]; then format+=("$setting"); else settings+=("$setting"); fi
    done
    mkdir -p "$dir"
    cat >"$dir/server.properties" <<SETTINGS
process.roles=broker,controller
node.id=1
listeners=PLAINTEXT://127.0.0.1:$port,CONTROLLER://127.0.0.1:$controller
controller.listener.names=CONTROLLER
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL
controller.quorum.voters=1@127.0.0.1:$controller
log.dirs=$dir/log
log.index.size.max.bytes=1048576
log.cleaner.dedupe.buffer.size=8388608
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=3000
$(printf '%s\n' "${settings[@]}")
SETTINGS
    [[ -f $dir/log/meta.properties ]] || "${java[@]}" kafka.tools.StorageTool "${format[@]}" >&2
    "${java[@]}" kafka.Kafka "$dir/server.properties" &
    broker=$!
    signal=TERM
    trap 'kill -s $signal $broker; wait $broker' EXIT
    if grep --quiet --line-regexp crash; then signal=KILL; fi
}

case ${1:-} in
fetch) fetch ;;
run) fetch; run "${@:2}" ;;
*) sed -n '2,9s/^# \?//p' "$0" >&2 && exit 2 ;;
esac

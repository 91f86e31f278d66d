#!/bin/sh
# The program travels compressed. This unpacks it into the user's cache once, and becomes it.
set -eu
packed="$(dirname "$0")/@PROGRAM@.gz"
folder="${XDG_CACHE_HOME:-${HOME:-.}/.cache}/kfuse/$(cksum <"$packed" | tr ' ' -)"
if [ ! -x "$folder/@PROGRAM@" ]; then
    mkdir -p "$folder"
    gzip -dc "$packed" >"$folder/$$"
    chmod +x "$folder/$$"
    mv "$folder/$$" "$folder/@PROGRAM@"
fi
export KFUSE_COMMIT=@COMMIT@
exec "$folder/@PROGRAM@" @ARGUMENTS@

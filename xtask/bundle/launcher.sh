#!/bin/sh
# The program travels compressed. This unpacks it into the user's cache once, and becomes it.
set -eu
packed="$(dirname "$0")/programs.xz"
folder="${XDG_CACHE_HOME:-${HOME:-.}/.cache}/kfuse/$(cksum <"$packed" | tr ' ' -)"
if [ ! -x "$folder/@PROGRAM@" ]; then
    mkdir -p "$folder"
    xz -dc "$packed" >"$folder/$$.all" 2>/dev/null ||
        python3 -c 'import lzma, sys; sys.stdout.buffer.write(lzma.open(sys.argv[1]).read())' \
            "$packed" >"$folder/$$.all" ||
        { echo "error: unpacking $packed needs xz or python3" >&2; exit 2; }
    tail -c +@FIRST@ "$folder/$$.all" | head -c @BYTES@ >"$folder/$$"
    rm "$folder/$$.all"
    chmod +x "$folder/$$"
    # Another launcher may have got there first, and its program must stay where it is running from.
    ln "$folder/$$" "$folder/@PROGRAM@" 2>/dev/null || [ -x "$folder/@PROGRAM@" ] ||
        mv "$folder/$$" "$folder/@PROGRAM@"
    rm -f "$folder/$$"
fi
export KFUSE_COMMIT=@COMMIT@
exec "$folder/@PROGRAM@" @ARGUMENTS@

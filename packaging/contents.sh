#!/bin/sh
# Writes the man page, the schema and the completions that the binary $1 prints to the directory $2.
set -eu
mkdir -p "$2/completions"
"$1" man >"$2/nodeinit.8"
gzip --force --no-name --best "$2/nodeinit.8"
"$1" schema >"$2/nodeinit.schema.json"
"$1" completion bash >"$2/completions/nodeinit.bash"
"$1" completion fish >"$2/completions/nodeinit.fish"
"$1" completion zsh >"$2/completions/_nodeinit"

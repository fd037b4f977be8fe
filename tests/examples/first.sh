#!/bin/sh
# usage: first.sh SOURCE_FOLDER PROGRAM IMAGE
# The README shows the very program that is built here, and that prints what it says.
set -eu

fence='```'
sed -n "/^${fence}c\$/,/^$fence\$/p" "$1/README.md" | sed '1d;$d' | diff - "$1/docs/examples/first.c"
answer=$("$2" "$3")
echo "$answer"
[ "$answer" = 42 ]

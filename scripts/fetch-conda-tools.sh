#!/usr/bin/env bash
# fetch-conda-tools.sh NAME PACKAGE...: installs programs that the distribution lacks from conda-forge, into
# build/tools/NAME/bin. Without micromamba it says so, and the tests that need them are skipped.
set -euo pipefail

prefix=$(realpath -m "$(dirname "$0")/../build/tools/$1")
shift
[[ $(cat "$prefix/fetched" 2>/dev/null) == "$*" ]] && exit 0
if ! command -v micromamba >/dev/null; then
    echo "micromamba is missing, so what needs these will be skipped: $*" >&2
    exit 0
fi
echo "Fetching from conda-forge into $prefix: $*"
micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "$@"
echo "$*" >"$prefix/fetched"

# shellcheck shell=bash

# copy_libraries ROOT BUILD PROGRAM...: copies what the programs load into ROOT, except the build's own libraries.
copy_libraries() {
    { ldd "${@:3}" 2>/dev/null || true; } | awk '/^\t/ { print $(NF - 1) }' | grep '^/' | grep -vF "$2/" |
        sort -u | xargs cp --parents --dereference -t "$1"
}

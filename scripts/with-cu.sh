#!/bin/sh
# Runs a command with the cgo flags that `-tags cu` needs.
#
#   scripts/with-cu.sh /usr/local/cuda go build -tags cu ./cmd/zarrfs
set -eu

prefix=$1
shift
header=$(find -L "$prefix" -maxdepth 4 -name cuda.h -path '*/include/cuda.h' | head -n 1)
stub=$(find -L "$prefix" -maxdepth 5 -name libcuda.so -path '*/stubs/*' | head -n 1)
if [ -z "$header" ] || [ -z "$stub" ]; then
    echo "with-cu.sh: $prefix has no cuda.h or no stubs/libcuda.so" >&2
    exit 1
fi

compat=$(cd "$(dirname "$0")/cu-compat" && pwd)
CGO_ENABLED=1 CGO_CFLAGS="-O2 -w -I$compat -I$(dirname "$header")" CGO_LDFLAGS="-L$(dirname "$stub")" exec "$@"

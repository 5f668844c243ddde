#!/bin/sh
# Usage: release-notes.sh TAG. Prints the changelog's section for the tag, and fails unless the tag is the version.
set -eu
cd "$(dirname "$0")/.."
version=$(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml)
if [ "$1" != "v$version" ]; then
    echo "the tag is $1, but the version in Cargo.toml is $version" >&2
    exit 1
fi
notes=$(awk -v version="$version" '/^## / { is_inside = ($2 == version); next } is_inside' CHANGELOG.md)
if [ -z "$notes" ]; then
    echo "CHANGELOG.md has no section '## $version'" >&2
    exit 1
fi
printf '%s\n' "$notes"

#!/bin/sh
# Usage, from the repository's root: package-release.sh WHEEL SYSTEM FOLDER. Tries the wheel in a clean environment,
# and leaves it in FOLDER with an archive of its command, which is named for SYSTEM and tried as well.
set -eu
wheel=$1 system=$2 folder=$3
if [ "${OS-}" = Windows_NT ]; then
    python=python programs=Scripts command=kilnc.exe format=zip ending=zip
else
    python=python3 programs=bin command=kilnc format=gztar ending=tar.gz
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"$python" -m venv "$work/venv"
installed=$work/venv/$programs
"$installed/python" -m pip install --quiet --disable-pip-version-check "$wheel"
"$installed/python" -c 'import kilnc, sys; kilnc.compile(*sys.argv[1:])' examples/digits/model.onnx "$work/wheel/digits.c"
# A session loads what the C compiler builds, and the gcc on GitHub's Windows for Arm builds for x86-64.
[ "$system" = windows-aarch64 ] || KILNC_CACHE_DIR=$work/cache "$installed/python" -c '
import kilnc, numpy
session = kilnc.Session("examples/digits/model.onnx")
[scores] = session.run(None, {session.get_inputs()[0].name: numpy.zeros((1, 1, 8, 8), "f")})
assert abs(scores.sum() - 1) < 1e-5, scores'
cmake_package=share/cmake/kilnc/kilnc.cmake
cmp "python/wheel/data/$cmake_package" "$work/venv/$cmake_package"

name=$("$installed/$command" --version | tr ' ' -)-$system
mkdir -p "$work/$name/bin" "$folder"
cp "$installed/$command" "$work/$name/bin"
cp -R python/wheel/data/share README.md CHANGELOG.md LICENSE-APACHE LICENSE-MIT "$work/$name"
"$python" -c 'import shutil, sys; shutil.make_archive(*sys.argv[1:])' "$folder/$name" "$format" "$work" "$name"

"$python" -c 'import shutil, sys; shutil.unpack_archive(*sys.argv[1:])' "$folder/$name.$ending" "$work/unpacked"
kilnc=$work/unpacked/$name/bin/$command
"$kilnc" compile examples/digits/model.onnx "$work/archive/digits.c"
cmp "$work/wheel/digits.c" "$work/archive/digits.c"
"$kilnc" verify examples/digits/model.onnx
cp "$wheel" "$folder"

#!/bin/sh
# Installs the Debian packages that the tests drive.
set -e
cd "$(dirname "$0")/.."
scripts/apt-install.sh gcc g++ cmake make clang-19 libomp-19-dev libsimde-dev tcc mlir-19-tools libmlir-19 \
    libjpeg-dev libpng-dev libwebp-dev libtiff-dev libopenjp2-7-dev \
    gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user gcc-arm-linux-gnueabihf libc6-dev-armhf-cross \
    arduino-builder arduino-core-avr gcc-avr avr-libc simavr gcc-xtensa-lx106 picolibc-xtensa-lx106-elf \
    gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm \
    gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf qemu-system-misc \
    lld-19 wasi-libc libclang-rt-19-dev-wasm32 gcc-mingw-w64-x86-64-win32 wine wine64 cppcheck python3-torch
command -v node >/dev/null || scripts/apt-install.sh nodejs

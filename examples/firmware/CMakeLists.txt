# cmake -S examples/firmware -B target/firmware && cmake --build target/firmware --target emulate
cmake_minimum_required(VERSION 3.18)
set(CMAKE_TOOLCHAIN_FILE "${CMAKE_CURRENT_SOURCE_DIR}/cortex-m4.cmake" CACHE FILEPATH "")
project(firmware C)

find_package(kilnc REQUIRED)

kilnc_add_model(quick ../digits_int8/model.onnx FLAGS --target cortex-m4 --self-test)
kilnc_add_model(exact ../digits/model.onnx FLAGS --target cortex-m4 --self-test)
target_compile_definitions(quick PUBLIC QUICK_NO_STATIC_ARENA QUICK_HOOK=count_cycles QUICK_KERNEL_NAMES)
target_compile_definitions(exact PUBLIC EXACT_NO_STATIC_ARENA)

add_executable(firmware main.c board.c profile.c)
target_link_libraries(firmware PRIVATE quick exact m)
target_link_options(firmware PRIVATE -nostartfiles "-T${CMAKE_CURRENT_SOURCE_DIR}/board.ld")

add_custom_target(emulate qemu-system-arm -machine mps2-an386 -icount shift=5 -nodefaults -display none -chardev stdio,id=console
    -semihosting-config enable=on,chardev=console -kernel $<TARGET_FILE:firmware>)

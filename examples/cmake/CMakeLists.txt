cmake_minimum_required(VERSION 3.18)
project(two_models C CXX)

find_package(kilnc 0.1 REQUIRED)

kilnc_add_model(portable_digits ../digits/model.onnx FLAGS --target portable)
kilnc_add_model(native_digits ../digits/model.onnx FLAGS --target native)

add_executable(two_models main.cpp)
target_link_libraries(two_models PRIVATE portable_digits native_digits)

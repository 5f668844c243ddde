# What find_package(kilnc) reads. The wheel installs it in share/cmake/kilnc, and the command in bin.
find_program(KILNC_EXECUTABLE kilnc HINTS "${CMAKE_CURRENT_LIST_DIR}/../../.." PATH_SUFFIXES bin Scripts NO_CMAKE_FIND_ROOT_PATH)
if(KILNC_EXECUTABLE)
    include("${CMAKE_CURRENT_LIST_DIR}/kilnc.cmake")
else()
    set(kilnc_FOUND FALSE)
    set(kilnc_NOT_FOUND_MESSAGE "The kilnc command is not on the PATH. Set KILNC_EXECUTABLE to it.")
endif()

# kilnc_add_model(<name> <model.onnx> [FLAGS <flag>...] [DEPENDS <file>...])
#
# Adds the static library <name>, whose users can include "<name>.h". Its C is generated again whenever the
# model, a file in DEPENDS (external data, op definitions) or kilnc itself changes. Large weights go to the
# file that the target's property KILNC_WEIGHTS names. Set KILNC_EXECUTABLE if kilnc is not on the PATH.

find_program(KILNC_EXECUTABLE kilnc REQUIRED)

function(kilnc_add_model name model)
    cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "FLAGS;DEPENDS")
    get_filename_component(model "${model}" ABSOLUTE)
    set(folder "${CMAKE_CURRENT_BINARY_DIR}/kilnc/${name}")
    string(MAKE_C_IDENTIFIER "${name}" prefix)
    add_custom_command(
        OUTPUT "${folder}/${name}.c" "${folder}/${name}.h"
        COMMAND "${KILNC_EXECUTABLE}" compile "${model}" "${folder}/${name}.c" --model-name ${prefix} ${arg_FLAGS}
        DEPENDS "${model}" "${KILNC_EXECUTABLE}" ${arg_DEPENDS}
        WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
        COMMENT "Compiling ${name} with kilnc"
        VERBATIM)
    add_library(${name} STATIC "${folder}/${name}.c" "${folder}/${name}.h")
    target_include_directories(${name} PUBLIC "${folder}")
    set_target_properties(${name} PROPERTIES KILNC_WEIGHTS "${folder}/${prefix}.bin")
    # Bare metal has no OpenMP, and the C runs on one thread there.
    if(arg_FLAGS MATCHES "--threads[=;]([2-9]|1[0-9])" AND NOT CMAKE_SYSTEM_NAME MATCHES "^Generic")
        find_package(OpenMP REQUIRED COMPONENTS C)
        target_link_libraries(${name} PRIVATE OpenMP::OpenMP_C)
    endif()
    if(UNIX)
        target_link_libraries(${name} PUBLIC m)
    endif()
endfunction()

# kilnc_add_model(<name> <model.onnx> [FLAGS <flag>...] [DEPENDS <file>...])
#
# Adds the static library <name>, whose users can include "<name>.h". Its C is generated again whenever the
# model, a file in DEPENDS (external data, op definitions) or kilnc itself changes. Large weights go to the
# file that the target's property KILNC_WEIGHTS names. Set KILNC_EXECUTABLE if kilnc is not on the PATH.

find_program(KILNC_EXECUTABLE kilnc REQUIRED)

# A project may have enabled only C++. CMake cannot enable a language inside a function, or before project().
if(PROJECT_NAME AND NOT CMAKE_C_COMPILER_LOADED)
    enable_language(C)
endif()

function(kilnc_add_model name model)
    cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "FLAGS;DEPENDS")
    get_filename_component(model "${model}" ABSOLUTE)
    set(folder "${CMAKE_CURRENT_BINARY_DIR}/kilnc/${name}")
    string(MAKE_C_IDENTIFIER "${name}" prefix)
    set(weights "${folder}/${prefix}.bin")
    set(files "${folder}/${name}.c" "${folder}/${name}.h" "${weights}")
    if(arg_FLAGS MATCHES "(^|;)--emit-data-file(;|$)")
        list(APPEND files "${folder}/${name}_data.c")
    endif()
    add_custom_command(
        OUTPUT ${files}
        COMMAND "${KILNC_EXECUTABLE}" compile "${model}" "${folder}/${name}.c" --model-name ${prefix} ${arg_FLAGS}
        # Small weights stay in the C, and a rule with a missing output would run in every build.
        COMMAND "${CMAKE_COMMAND}" -E touch "${weights}"
        DEPENDS "${model}" "${KILNC_EXECUTABLE}" ${arg_DEPENDS}
        WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
        COMMENT "Compiling ${name} with kilnc"
        VERBATIM)
    add_library(${name} STATIC ${files})
    target_include_directories(${name} PUBLIC "${folder}")
    set_target_properties(${name} PROPERTIES KILNC_WEIGHTS "${weights}")
    # CMake stops if it is asked for a standard of a compiler whose flags it does not know.
    if(CMAKE_C_COMPILE_FEATURES MATCHES "c_std_99")
        target_compile_features(${name} PRIVATE c_std_99)
    endif()
    _kilnc_optimize(${name})
    # Bare metal has no OpenMP, and the C runs on one thread there.
    if(arg_FLAGS MATCHES "--threads[=;]([2-9]|1[0-9])" AND NOT CMAKE_SYSTEM_NAME MATCHES "^Generic")
        find_package(OpenMP REQUIRED COMPONENTS C)
        target_link_libraries(${name} PRIVATE OpenMP::OpenMP_C)
    endif()
    if(UNIX)
        target_link_libraries(${name} PUBLIC m)
    endif()
endfunction()

# Adds -O2 to each configuration whose flags name no level. Unoptimised C is many times slower, and takes more stack
# than its header states. The flag goes first, so that one from add_compile_options or the like wins.
function(_kilnc_optimize name)
    if(MSVC OR NOT CMAKE_C_COMPILER_ID MATCHES "GNU|Clang|IntelLLVM" OR CMAKE_C_FLAGS MATCHES "(^| )-O")
        return()
    endif()
    set(has_level "0")
    foreach(configuration IN LISTS CMAKE_CONFIGURATION_TYPES CMAKE_BUILD_TYPE)
        string(TOUPPER "${configuration}" suffix)
        if(CMAKE_C_FLAGS_${suffix} MATCHES "(^| )-O")
            string(APPEND has_level ",$<CONFIG:${configuration}>")
        endif()
    endforeach()
    # Without SHELL, CMake would drop a later -O2 of the project's as a repeat.
    target_compile_options(${name} BEFORE PRIVATE "$<$<NOT:$<OR:${has_level}>>:SHELL:-O2>")
endfunction()

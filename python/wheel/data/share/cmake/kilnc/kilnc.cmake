# kilnc_add_model(<name> <model.onnx> [FLAGS <flag>...] [DEPENDS <file>...])
# kilnc_add_model(<name> ENTRIES <entry>=<model.onnx>... [FLAGS <flag>...] [DEPENDS <file>...])
#
# Adds the static library <name>, whose users can include "<name>.h". Its C is generated again whenever the
# model, a file in DEPENDS (external data, op definitions) or kilnc itself changes. Large weights go to the
# file that the target's property KILNC_WEIGHTS names. Set KILNC_EXECUTABLE if kilnc is not on the PATH.
# Unless FLAGS has --target, the target is that of the processor that the C compiler builds for.

find_program(KILNC_EXECUTABLE kilnc REQUIRED)

# A project may have enabled only C++. CMake cannot enable a language inside a function, or before project().
if(PROJECT_NAME AND NOT CMAKE_C_COMPILER_LOADED)
    enable_language(C)
endif()

function(kilnc_add_model name)
    cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "ENTRIES;FLAGS;DEPENDS")
    set(models "")
    set(model_arguments "")
    foreach(model IN LISTS arg_UNPARSED_ARGUMENTS)
        get_filename_component(model "${model}" ABSOLUTE)
        list(APPEND models "${model}")
        list(APPEND model_arguments "${model}")
    endforeach()
    foreach(entry IN LISTS arg_ENTRIES)
        if(NOT entry MATCHES "^([^=]+)=(.+)$")
            message(FATAL_ERROR "kilnc_add_model: each of ENTRIES is NAME=FILE, and '${entry}' is not")
        endif()
        get_filename_component(model "${CMAKE_MATCH_2}" ABSOLUTE)
        list(APPEND models "${model}")
        list(APPEND model_arguments --entry "${CMAKE_MATCH_1}=${model}")
    endforeach()
    set(folder "${CMAKE_CURRENT_BINARY_DIR}/kilnc/${name}")
    string(MAKE_C_IDENTIFIER "${name}" prefix)
    set(weights "${folder}/${prefix}.bin")
    set(files "${folder}/${name}.c" "${folder}/${name}.h" "${weights}")
    if(arg_FLAGS MATCHES "(^|;)--emit-data-file(;|$)")
        list(APPEND files "${folder}/${name}_data.c")
    endif()
    if(NOT arg_FLAGS MATCHES "(^|;)--target[=;]")
        _kilnc_find_target(target)
        # These spend memory for speed, which a budget asks not to.
        if(NOT (arg_FLAGS MATCHES "--ram-budget" AND target MATCHES "^(x86-64|aarch64|armv7-neon)$"))
            list(APPEND arg_FLAGS --target ${target})
        endif()
    endif()
    add_custom_command(
        OUTPUT ${files}
        COMMAND "${KILNC_EXECUTABLE}" compile ${model_arguments} --output "${folder}/${name}.c"
            --model-name ${prefix} ${arg_FLAGS}
        # Small weights stay in the C, and a rule with a missing output would run in every build.
        COMMAND "${CMAKE_COMMAND}" -E touch "${weights}"
        DEPENDS ${models} "${KILNC_EXECUTABLE}" ${arg_DEPENDS}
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

# Asks the C compiler, under CMAKE_C_FLAGS, as the name of a processor does not tell one Cortex-M from another. The
# answer comes as an error message, so nothing has to link or run.
function(_kilnc_find_target result)
    set(probe "${CMAKE_CURRENT_BINARY_DIR}/kilnc/target.c")
    file(WRITE "${probe}" [[
#if !defined(__GNUC__) || __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#elif defined(__x86_64__) && defined(__SSE2__) && __SIZEOF_POINTER__ == 8
#error kilnc_target=x86-64
#elif defined(__aarch64__) && defined(__ARM_NEON) && __SIZEOF_POINTER__ == 8
#error kilnc_target=aarch64
#elif defined(__arm__) && defined(__ARM_NEON)
#error kilnc_target=armv7-neon
#elif defined(__wasm_simd128__) && __SIZEOF_POINTER__ == 4
#error kilnc_target=wasm-simd128
#elif defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M'
#if defined(__ARM_FEATURE_MVE) && __ARM_FEATURE_MVE >= 2 && defined(__ARM_FEATURE_UNALIGNED)
#error kilnc_target=cortex-m55
#elif defined(__ARM_FEATURE_DSP) && defined(__ARM_FEATURE_FMA) && defined(__ARM_FEATURE_UNALIGNED)
#if __ARM_ARCH >= 8
#error kilnc_target=cortex-m33
#elif __ARM_FP & 8
#error kilnc_target=cortex-m7
#else
#error kilnc_target=cortex-m4
#endif
#elif __ARM_ARCH_ISA_THUMB == 2
#error kilnc_target=cortex-m3
#else
#error kilnc_target=cortex-m0
#endif
#elif defined(__riscv_mul) && __riscv_xlen == 32 && !defined(__riscv_flen) && !defined(__riscv_32e)
#error kilnc_target=rv32imc
#endif
typedef int kilnc_portable;
]])
    set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
    try_compile(_KILNC_PROBE "${CMAKE_CURRENT_BINARY_DIR}/kilnc" "${probe}" OUTPUT_VARIABLE messages)
    list(LENGTH CMAKE_OSX_ARCHITECTURES architectures)
    if(architectures LESS 2 AND messages MATCHES "kilnc_target=([a-z0-9-]+)")
        set(${result} ${CMAKE_MATCH_1} PARENT_SCOPE)
    else()
        set(${result} portable PARENT_SCOPE)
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

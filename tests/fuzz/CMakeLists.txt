# With GPUSLICE_FUZZ each *_fuzz.c is a libFuzzer program, and a test that runs it briefly.
# Without it they are only compiled, so that they keep up with the code.
add_library(fuzz_support STATIC scratch_ledger.c ../unit/support/fake_process.c)
target_include_directories(fuzz_support PUBLIC ../unit)
target_link_libraries(fuzz_support PUBLIC nvidia)

file(GLOB fuzz_sources CONFIGURE_DEPENDS *_fuzz.c)
if(NOT GPUSLICE_FUZZ)
    add_library(fuzz_targets OBJECT ${fuzz_sources})
    target_link_libraries(fuzz_targets PRIVATE fuzz_support)
    return()
endif()

set(GPUSLICE_FUZZ_SECONDS 10 CACHE STRING "How long each fuzz test runs")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_custom_target(fuzzers)
foreach(source ${fuzz_sources})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE fuzz_support)
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
    add_dependencies(fuzzers ${name})

    set(corpus ${CMAKE_CURRENT_BINARY_DIR}/corpus/${name})
    file(MAKE_DIRECTORY ${corpus})
    string(REPLACE _fuzz "" subject ${name})
    if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/seeds/${subject})
        list(APPEND corpus ${CMAKE_CURRENT_SOURCE_DIR}/seeds/${subject})
    endif()
    add_test(NAME ${name}
        COMMAND ${name} -seed=1 -timeout=20 -verbosity=0 -print_funcs=0 -max_total_time=${GPUSLICE_FUZZ_SECONDS} ${corpus})
    set_tests_properties(${name} PROPERTIES LABELS fuzz)
endforeach()

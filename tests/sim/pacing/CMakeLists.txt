# The programs that test_pacing.py runs.

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/pacing)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/pacing)

add_executable(paced-program paced_program.c)
target_link_libraries(paced-program PRIVATE slice sim-cuda)

foreach(digit 1 2)
    add_library(link${digit} SHARED link.c)
    target_compile_definitions(link${digit} PRIVATE DIGIT=${digit})
    target_link_libraries(link${digit} PRIVATE ${CMAKE_DL_LIBS})
endforeach()
add_executable(lookup-program lookup_program.c)
target_link_options(lookup-program PRIVATE LINKER:--no-as-needed)
target_link_libraries(lookup-program PRIVATE link1 link2 ${CMAKE_DL_LIBS})

add_library(interposer SHARED interposer.c)
target_link_libraries(interposer PRIVATE ${CMAKE_DL_LIBS})

find_path(CUDA_HEADERS cuda.h HINTS $ENV{CUDA_HOME}/include /usr/local/cuda/include)
if(CUDA_HEADERS)
    add_executable(cuda-header-check header_check.c)
    target_include_directories(cuda-header-check SYSTEM PRIVATE ${CUDA_HEADERS})
    add_test(NAME cuda-header COMMAND cuda-header-check)
else()
    add_test(NAME cuda-header COMMAND sh -c "echo 'cuda.h is missing'; exit 77")
endif()
set_tests_properties(cuda-header PROPERTIES SKIP_RETURN_CODE 77 LABELS sim)

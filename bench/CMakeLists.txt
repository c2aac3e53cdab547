add_executable(bench-scaling scaling.c ${PROJECT_SOURCE_DIR}/tests/unit/support/fake_process.c)
target_include_directories(bench-scaling PRIVATE ${PROJECT_SOURCE_DIR}/tests/unit)
target_link_libraries(bench-scaling PRIVATE meter)

add_executable(bench-scrape scrape.c)
target_link_libraries(bench-scrape PRIVATE life)

add_executable(bench-hooks hooks.c)
target_link_libraries(bench-hooks PRIVATE base stub-driver)

if(CUDA_HEADERS)
    add_executable(bench-launch launch.c)
    target_include_directories(bench-launch SYSTEM PRIVATE ${CUDA_HEADERS})

    # measure.py builds these where it runs. They are here for the compiler's warnings and the linter.
    add_library(yardstick OBJECT yardstick/greedy.c yardstick/overhead.c)
    target_include_directories(yardstick SYSTEM PRIVATE ${CUDA_HEADERS})
endif()

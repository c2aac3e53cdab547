add_executable(bench-scaling scaling.c)
target_link_libraries(bench-scaling PRIVATE slice)

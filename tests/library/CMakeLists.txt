# A sanitizer adds symbols and libraries of its own.
if(TARGET preload AND NOT GPUSLICE_SANITIZE)
    add_test(NAME library_linkage
        COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/linkage.sh $<TARGET_FILE:preload> ${CMAKE_C_COMPILER})
    set_tests_properties(library_linkage PROPERTIES LABELS library)
endif()

# Tests of what `make package` and `make install` make.

file(GLOB topics CONFIGURE_DEPENDS test_*.py)
foreach(topic ${topics})
    get_filename_component(name ${topic} NAME_WE)
    string(REPLACE test_ packages- name ${name})
    if(SYSTEM_PYTHON)
        add_test(NAME ${name} COMMAND ${SYSTEM_PYTHON} -B ${topic})
        set_tests_properties(${name} PROPERTIES LABELS packages SKIP_RETURN_CODE 77 TIMEOUT 3600
            ENVIRONMENT "TEST_BUILD=${CMAKE_BINARY_DIR};PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/sim")
    endif()
endforeach()

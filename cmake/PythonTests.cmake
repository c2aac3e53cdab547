# The distribution's Python, which has the modules that apt installs.
find_program(SYSTEM_PYTHON python3 HINTS /usr/bin)

# add_python_tests(LABEL PATTERN SECONDS): each test_TOPIC.py that matches becomes the test LABEL-TOPIC.
function(add_python_tests label pattern seconds)
    file(GLOB topics CONFIGURE_DEPENDS ${pattern})
    set(environment TEST_BUILD=${PROJECT_BINARY_DIR} TEST_SANITIZERS=${GPUSLICE_SANITIZE}
        PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/sim)
    foreach(topic ${topics})
        get_filename_component(name ${topic} NAME_WE)
        string(REGEX REPLACE ^test_ ${label}- name ${name})
        if(SYSTEM_PYTHON)
            add_test(NAME ${name} COMMAND ${SYSTEM_PYTHON} -B ${topic})
        else()
            add_test(NAME ${name} COMMAND sh -c "echo 'python3 is missing'; exit 77")
        endif()
        set_tests_properties(${name} PROPERTIES
            LABELS ${label} SKIP_RETURN_CODE 77 TIMEOUT ${seconds} ENVIRONMENT "${environment}")
    endforeach()
endfunction()

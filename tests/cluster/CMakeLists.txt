# Tests against real cluster software, a folder for each rig. Its install.sh fetches what the rig needs.

file(GLOB topics CONFIGURE_DEPENDS */test_*.py)
foreach(topic ${topics})
    get_filename_component(name ${topic} NAME_WE)
    string(REPLACE test_ cluster- name ${name})
    if(SYSTEM_PYTHON)
        add_test(NAME ${name} COMMAND ${SYSTEM_PYTHON} -B ${topic})
        set_tests_properties(${name} PROPERTIES LABELS cluster SKIP_RETURN_CODE 77 TIMEOUT 600
            ENVIRONMENT "TEST_BUILD=${CMAKE_BINARY_DIR};PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/sim")
    endif()
endforeach()

if(TARGET spank_gpuslice)
    add_library(step_cgroups MODULE slurm/step_cgroups.c)
    set_target_properties(step_cgroups PROPERTIES PREFIX "")
    target_include_directories(step_cgroups SYSTEM PRIVATE ${SLURM_INCLUDE_FOLDER})
endif()

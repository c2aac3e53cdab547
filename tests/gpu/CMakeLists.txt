add_library(recorder MODULE recorder.c)
set_target_properties(recorder PROPERTIES C_VISIBILITY_PRESET default)

find_path(VULKAN_HEADERS vulkan/vulkan.h)
if(VULKAN_HEADERS)
    add_executable(vulkan-client vulkan_client.c)
    target_link_libraries(vulkan-client PRIVATE ${CMAKE_DL_LIBS})
endif()

foreach(group Library Supervisor SupervisorAlone Guest Mps)
    add_test(NAME gpu-${group} COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/test_hardware.py ${group})
    set_tests_properties(gpu-${group} PROPERTIES LABELS gpu SKIP_RETURN_CODE 77 TIMEOUT 600
                         ENVIRONMENT GPUSLICE_BUILD=${PROJECT_BINARY_DIR})
endforeach()

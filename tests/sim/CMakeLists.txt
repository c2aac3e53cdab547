# The simulated driver, the clients that exercise it, and the end-to-end tests.

include_directories(BEFORE ${CMAKE_CURRENT_SOURCE_DIR})
find_package(Threads REQUIRED)

add_executable(gpu-client clients/gpu_client.c clients/routes.c clients/script.c)
target_link_libraries(gpu-client PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

find_package(PkgConfig)
if(PkgConfig_FOUND)
    pkg_check_modules(FUSE IMPORTED_TARGET fuse3)
endif()
if(NOT FUSE_FOUND)
    message(STATUS "Leaving out the simulator: libfuse3 is missing")
    return()
endif()

add_executable(gpuslice-sim
    kernel/caller.c kernel/controls.c kernel/main.c kernel/mounts.c kernel/objects.c
    kernel/rm_calls.c kernel/server.c kernel/uvm_calls.c)
target_link_libraries(gpuslice-sim PRIVATE PkgConfig::FUSE)

set(raw_sources clients/raw_client.c clients/script.c rm/client.c)
add_executable(raw-client-dynamic ${raw_sources})
add_executable(raw-client ${raw_sources})
target_link_libraries(raw-client-dynamic PRIVATE Threads::Threads)
target_link_libraries(raw-client PRIVATE Threads::Threads)
# A sanitizer's run time cannot be linked statically.
target_compile_options(raw-client PRIVATE -fno-sanitize=all)
target_link_options(raw-client PRIVATE -static -fno-sanitize=all)

file(GLOB cuda_sources CONFIGURE_DEPENDS cuda/*.c)
add_library(sim-cuda SHARED ${cuda_sources} rm/client.c)
# cuda/checkpoint.c makes every entry point wait for its lock this way.
target_compile_options(sim-cuda PRIVATE -finstrument-functions)
add_library(sim-nvml SHARED nvml/events.c nvml/nvml.c nvml/topology.c rm/client.c)
set_target_properties(sim-cuda PROPERTIES OUTPUT_NAME cuda)
set_target_properties(sim-nvml PROPERTIES OUTPUT_NAME nvidia-ml)
foreach(library sim-cuda sim-nvml)
    set_target_properties(${library} PROPERTIES
        SOVERSION 1 C_VISIBILITY_PRESET hidden LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/sim)
    target_link_options(${library} PRIVATE LINKER:-Bsymbolic)
    target_link_libraries(${library} PRIVATE Threads::Threads)
endforeach()

add_executable(sim-nvidia-smi nvml/nvidia_smi.c)
target_link_libraries(sim-nvidia-smi PRIVATE sim-nvml)
set_target_properties(sim-nvidia-smi PROPERTIES
    OUTPUT_NAME nvidia-smi RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/sim)

add_library(hami-core-standin SHARED clients/hami_core_standin.c)
set_target_properties(hami-core-standin PROPERTIES
    OUTPUT_NAME vgpu LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/hami-core-standin)
target_compile_options(hami-core-standin PRIVATE -fno-sanitize=all)
target_link_options(hami-core-standin PRIVATE -fno-sanitize=all)
target_link_libraries(hami-core-standin PRIVATE ${CMAKE_DL_LIBS})

add_library(dcmi-standin MODULE clients/dcmi_standin.c)
set_target_properties(dcmi-standin PROPERTIES C_VISIBILITY_PRESET default)

add_library(slow-exit-handlers MODULE clients/slow_exit_handlers.c)
set_target_properties(slow-exit-handlers PROPERTIES C_VISIBILITY_PRESET default)
target_link_libraries(slow-exit-handlers PRIVATE ${CMAKE_DL_LIBS})

add_executable(mps-control clients/mps_control.c)
target_link_libraries(mps-control PRIVATE base)
set_target_properties(mps-control PROPERTIES
    OUTPUT_NAME nvidia-cuda-mps-control RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/mps-standin)

add_python_tests(sim test_*.py 300)

add_subdirectory(pacing)

# Tests against real cluster software, a folder for each rig. Its install.sh fetches what the rig needs.

add_python_tests(cluster */test_*.py 600)

if(TARGET spank_gpuslice)
    add_library(step_cgroups MODULE slurm/step_cgroups.c)
    set_target_properties(step_cgroups PROPERTIES PREFIX "")
    target_include_directories(step_cgroups SYSTEM PRIVATE ${SLURM_INCLUDE_FOLDER})
endif()

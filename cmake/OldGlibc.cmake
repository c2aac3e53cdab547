# glibc 2.32 and 2.34 moved some functions into libc, under new versions. An older loader needs both the first
# version and the file that had it, so the library links against empty stand-ins for those files.

# link_as_in_old_glibc(TARGET NAME SOVERSION FUNCTION@VERSION...): the versions are those of x86-64.
function(link_as_in_old_glibc target name soversion)
    set(folder ${PROJECT_BINARY_DIR}/old-glibc)
    foreach(symbol ${ARGN})
        string(REGEX MATCH "(.*)@(.*)" unused ${symbol})
        set(version 2.17)
        if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
            set(version ${CMAKE_MATCH_2})
        endif()
        list(APPEND versions ${version})
        string(APPEND functions_of_${version} " ${CMAKE_MATCH_1};")
        string(APPEND source "void ${CMAKE_MATCH_1}(void) {}\n")
    endforeach()
    list(REMOVE_DUPLICATES versions)
    foreach(version ${versions})
        string(APPEND script "GLIBC_${version} {${functions_of_${version}} };\n")
    endforeach()
    file(GENERATE OUTPUT ${folder}/${name}.c CONTENT "${source}")
    file(GENERATE OUTPUT ${folder}/${name}.map CONTENT "${script}")

    add_library(old-${name} SHARED ${folder}/${name}.c)
    set_target_properties(old-${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${soversion}
        C_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY ${folder})
    target_compile_options(old-${name} PRIVATE -w)
    target_link_options(old-${name} PRIVATE LINKER:--version-script=${folder}/${name}.map)
    target_link_libraries(${target} PRIVATE old-${name})
    # The stand-ins must never be found at run time.
    set_target_properties(${target} PROPERTIES SKIP_BUILD_RPATH ON)
endfunction()

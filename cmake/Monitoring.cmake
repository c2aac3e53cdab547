# The programs that watch and diagnose. Each is apart from gpuslice, which so needs none of their libraries.

# The doctor runs this inside containers, so it links libc alone.
add_executable(gpuslice-probe src/probe/main.c)
target_link_libraries(gpuslice-probe PRIVATE slice)
install(TARGETS gpuslice-probe)

find_package(PkgConfig)
if(PkgConfig_FOUND)
    pkg_check_modules(NCURSESW IMPORTED_TARGET ncursesw)
    pkg_check_modules(MICROHTTPD IMPORTED_TARGET libmicrohttpd>=0.9.71)
endif()

if(NCURSESW_FOUND)
    sources_in(top_sources src/top)
    add_executable(gpuslice-top ${top_sources})
    target_link_libraries(gpuslice-top PRIVATE survey PkgConfig::NCURSESW)
    install(TARGETS gpuslice-top)
else()
    message(WARNING "Leaving out gpuslice top: ncursesw is missing")
endif()


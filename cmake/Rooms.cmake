# Sets VARIABLE to the C and assembly files in FOLDER. Adding a file needs no change to the build.
function(sources_in variable folder)
    file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/*.c ${PROJECT_SOURCE_DIR}/${folder}/*.S)
    set(${variable} ${sources} PARENT_SCOPE)
endfunction()

# add_room(NAME USES LIBRARY...): the static library NAME, built from src/NAME.
function(add_room name)
    cmake_parse_arguments(room "" "" USES ${ARGN})
    sources_in(sources src/${name})
    add_library(${name} STATIC ${sources})
    target_link_libraries(${name} PUBLIC ${room_USES})
endfunction()

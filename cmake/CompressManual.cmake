# Run by CPack before it packs: Debian keeps manual pages compressed.

file(GLOB pages ${CPACK_TEMPORARY_DIRECTORY}/*/usr/share/man/man?/*)
foreach(page ${pages})
    execute_process(COMMAND gzip -9n ${page})
endforeach()

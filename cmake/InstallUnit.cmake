# Runs while installing, when the prefix is known: fills in `template` and installs it as a systemd unit.

get_filename_component(folder "${program_folder}" ABSOLUTE BASE_DIR "${CMAKE_INSTALL_PREFIX}/")
# systemd splits a command at spaces, and expands percent signs.
string(REPLACE "%" "%%" folder "${folder}")
string(REPLACE " " "\\x20" CMAKE_INSTALL_FULL_BINDIR "${folder}")

get_filename_component(unit "${template}" NAME_WLE)
set(unit "${CMAKE_INSTALL_PREFIX}/lib/systemd/system/${unit}")
message(STATUS "Installing: $ENV{DESTDIR}${unit}")
configure_file("${template}" "$ENV{DESTDIR}${unit}" @ONLY)
list(APPEND CMAKE_INSTALL_MANIFEST_FILES "${unit}")

# A .deb for each component of Install.cmake. scripts/package.sh makes them, and the tarball.

set(CPACK_PACKAGE_CONTACT "The gpuslice maintainers" CACHE STRING "The packages' Maintainer field")
set(CPACK_GENERATOR DEB)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Memory quotas and compute shares for jobs on one GPU")
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION admin)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

set(CPACK_DEBIAN_CORE_PACKAGE_NAME gpuslice)
set(CPACK_DEBIAN_CORE_PACKAGE_SUGGESTS "gpuslice-top, gpuslice-exporter")
set(CPACK_DEBIAN_CORE_DESCRIPTION "The gpuslice command, and the library that holds the limits.")
set(CPACK_DEBIAN_TOP_DESCRIPTION "gpuslice top, which shows each GPU divided among its slices.")
set(CPACK_DEBIAN_EXPORTER_DESCRIPTION "The Prometheus exporter, with alerts and a Grafana dashboard.")
set(CPACK_DEBIAN_DEVICE-PLUGIN_DESCRIPTION "The device plugin, which offers slices to the kubelet.")
foreach(component TOP EXPORTER DEVICE-PLUGIN SLURM)
    set(CPACK_DEBIAN_${component}_PACKAGE_DEPENDS "gpuslice (= ${PROJECT_VERSION})")
endforeach()

# maintainer_scripts(COMPONENT UNIT): the scripts that look after the package's systemd unit.
function(maintainer_scripts component unit)
    foreach(script postinst prerm postrm)
        configure_file(deploy/packaging/${script}.sh packaging/${component}/${script} @ONLY)
        list(APPEND scripts ${PROJECT_BINARY_DIR}/packaging/${component}/${script})
    endforeach()
    set(CPACK_DEBIAN_${component}_PACKAGE_CONTROL_EXTRA ${scripts} PARENT_SCOPE)
endfunction()
maintainer_scripts(CORE gpuslice-cdi.service)
maintainer_scripts(EXPORTER gpuslice-exporter.service)

# Slurm refuses a plugin of another release. Breaks, unlike Depends, suits a Slurm that dpkg does not know.
if(TARGET spank_gpuslice)
    file(STRINGS ${SLURM_INCLUDE_FOLDER}/slurm/slurm_version.h number REGEX "^#define SLURM_VERSION_NUMBER")
    string(REGEX MATCH "0x[0-9a-fA-F]+" number "${number}")
    math(EXPR year "${number} >> 16")
    math(EXPR month "${number} >> 8 & 255")
    math(EXPR next "${month} + 1")
    string(REGEX REPLACE "\\.(.)$" ".0\\1" release ${year}.${month})
    set(CPACK_DEBIAN_SLURM_DESCRIPTION "The plugin that holds each job to its shards, for Slurm ${release}.")
    set(CPACK_DEBIAN_SLURM_PACKAGE_BREAKS "slurmd (<< ${release}), slurmd (>= ${year}.${next}~)")
endif()

include(CPack)

configure_file(deploy/systemd/gpuslice-cdi.service.in gpuslice-cdi.service @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/gpuslice-cdi.service DESTINATION lib/systemd/system)

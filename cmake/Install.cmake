# `cmake --install`, the CMake package for trainers, and CPack's archives.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

if(SCHEDC_TOOLS)
  install(TARGETS schedc COMPONENT command)
  install(FILES LICENSE README.md TYPE DOC COMPONENT command)
  install(DIRECTORY docs TYPE DOC COMPONENT command)
endif()

if(TARGET schedc::runtime)
  install(TARGETS schedc_runtime_shared schedc-train COMPONENT runtime)
  install(DIRECTORY runtime/include/ TYPE INCLUDE COMPONENT runtime)
  set_target_properties(schedc_runtime_shared schedc-train PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

  set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/schedc)
  configure_package_config_file(cmake/schedcConfig.cmake.in schedcConfig.cmake
    INSTALL_DESTINATION ${package_folder} PATH_VARS CMAKE_INSTALL_LIBDIR CMAKE_INSTALL_INCLUDEDIR)
  write_basic_package_version_file(schedcConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
  install(FILES ${PROJECT_BINARY_DIR}/schedcConfig.cmake ${PROJECT_BINARY_DIR}/schedcConfigVersion.cmake
    cmake/TorchVersion.cmake DESTINATION ${package_folder} COMPONENT runtime)
endif()

# The runtime is tied to one torch on one machine, so the packages hold the command alone.
set(CPACK_GENERATOR TGZ DEB)
set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} schedc command /)
set(CPACK_PACKAGE_CONTACT "The schedc maintainers")
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libc6, libstdc++6, libcgraph6, libgvc6, zlib1g")
set(CPACK_STRIP_FILES ON)
include(CPack)

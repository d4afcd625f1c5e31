# Defines llvm_support: LLVM's ADT and Support, linked statically so that it can share a process
# with whatever LLVM torch brings. LLVM_ROOT chooses an installation; the default is the newest.
#
# LLVM's own CMake package would also demand zstd, libxml2, Z3 and libedit, which we never call.
file(GLOB llvm_roots /usr/lib/llvm-* /usr/lib64/llvm*)
list(SORT llvm_roots COMPARE NATURAL ORDER DESCENDING)
list(PREPEND llvm_roots ${LLVM_ROOT} $ENV{LLVM_ROOT})

find_library(LLVM_SUPPORT_LIBRARY libLLVMSupport.a HINTS ${llvm_roots} PATH_SUFFIXES lib lib64)
set(llvm_major 0)
if(LLVM_SUPPORT_LIBRARY)
  cmake_path(GET LLVM_SUPPORT_LIBRARY PARENT_PATH llvm_libraries)
  cmake_path(GET llvm_libraries PARENT_PATH llvm_root)
  file(STRINGS ${llvm_root}/include/llvm/Config/llvm-config.h llvm_major REGEX "define LLVM_VERSION_MAJOR")
  string(REGEX MATCH "[0-9]+" llvm_major "${llvm_major}")
endif()
if(llvm_major LESS 16)
  unset(LLVM_SUPPORT_LIBRARY CACHE)
  message(FATAL_ERROR "schedc needs LLVM 16 or later. Run scripts/setup.sh, or set LLVM_ROOT.")
endif()

find_package(Threads REQUIRED)
add_library(llvm_support INTERFACE)
target_include_directories(llvm_support SYSTEM INTERFACE ${llvm_root}/include)
target_link_libraries(llvm_support INTERFACE
  ${LLVM_SUPPORT_LIBRARY} ${llvm_libraries}/libLLVMDemangle.a Threads::Threads ${CMAKE_DL_LIBS})
if(llvm_major LESS 19)
  find_library(TINFO_LIBRARY NAMES tinfo ncurses REQUIRED)
  target_link_libraries(llvm_support INTERFACE ${TINFO_LIBRARY})
endif()

add_library(schedc_simulator STATIC
  Compare.cpp
  CriticalPath.cpp
  Simulate.cpp
  Stall.cpp
  views/ChromeTrace.cpp
  views/Style.cpp
  views/Terminal.cpp
)
target_link_libraries(schedc_simulator PUBLIC schedc_compiler)

# Apart from the rest, so that a trainer needs no Graphviz.
if(SCHEDC_TOOLS)
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(Graphviz REQUIRED IMPORTED_TARGET libcgraph libgvc)
  add_library(schedc_pictures STATIC
    views/Canvas.cpp
    views/DependencyGraph.cpp
    views/TimelinePicture.cpp
  )
  target_link_libraries(schedc_pictures PUBLIC schedc_simulator PRIVATE PkgConfig::Graphviz)
endif()

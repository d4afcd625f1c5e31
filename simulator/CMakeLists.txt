# The HTML view's template, with its style and scripts filled in, becomes one string literal.
function(append_page_part variable name)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS views/page/${name})
  file(READ views/page/${name} text)
  set(${variable} "${${variable}}${text}" PARENT_SCOPE)
endfunction()
append_page_part(page page.html)
append_page_part(style page.css)
foreach(name IN ITEMS tracks.js words.js view.js paint.js tables.js controls.js)
  append_page_part(script ${name})
endforeach()
string(CONFIGURE "${page}" page @ONLY)
file(CONFIGURE OUTPUT Page.inc CONTENT "R\"page(@page@)page\"" @ONLY)

add_library(schedc_simulator STATIC
  Compare.cpp
  CriticalPath.cpp
  IdleTime.cpp
  MeanCosts.cpp
  Simulate.cpp
  Stall.cpp
  TimedStep.cpp
  views/ChromeTrace.cpp
  views/Folding.cpp
  views/Html.cpp
  views/ReadChromeTrace.cpp
  views/Scene.cpp
  views/Style.cpp
  views/Summary.cpp
  views/Terminal.cpp
  views/TerminalBand.cpp
  views/Track.cpp
  views/ViewOptions.cpp
)
target_include_directories(schedc_simulator PRIVATE ${PROJECT_BINARY_DIR})
target_link_libraries(schedc_simulator PUBLIC schedc_compiler)

# Apart from the rest, so that a trainer needs no Graphviz.
if(SCHEDC_TOOLS)
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(Graphviz REQUIRED IMPORTED_TARGET libcgraph libgvc)
  add_library(schedc_pictures STATIC
    views/Canvas.cpp
    views/DependencyGraph.cpp
    views/GraphPicture.cpp
    views/PictureLayout.cpp
    views/TimelinePicture.cpp
    views/Views.cpp
  )
  target_link_libraries(schedc_pictures PUBLIC schedc_simulator PRIVATE PkgConfig::Graphviz)
endif()

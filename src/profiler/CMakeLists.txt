# The page is one string in the program, made of its three parts.
set(page_parts report/page.css report/page.js report/page.html)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page_parts})
file(READ report/page.css PAGE_CSS)
file(READ report/page.js PAGE_JS)
file(READ report/page.html PAGE_HTML)
string(CONFIGURE "${PAGE_HTML}" PAGE @ONLY)
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/profiler/report/page.inc CONTENT "R\"page(@PAGE@)page\"\n" @ONLY)

# What makes sense of a scheduler's history, for the command line and the server alike.
sluice_library(report
  SOURCES report/advice.cpp report/documents.cpp report/page.cpp report/profile.cpp report/rebalance.cpp
          report/summary.cpp report/trace.cpp
  PUBLIC sluice_generation
  PRIVATE sluice_search)
target_include_directories(sluice_report PRIVATE ${PROJECT_BINARY_DIR}/generated)

sluice_library(profiler
  SOURCES closed_loop.cpp crossings.cpp generation_load.cpp open_loop.cpp sample.cpp
  PUBLIC sluice_report sluice_local)

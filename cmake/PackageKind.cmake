# CPack reads this for each kind of package. The tars share one top folder, so an engine's unpacks over Sluice's.
if(CPACK_GENERATOR STREQUAL TGZ)
  set(CPACK_COMPONENT_INCLUDE_TOPLEVEL_DIRECTORY ON)
endif()

set(MODULE_NAME GuidedMorphSlicer)

# Slicer silently leaves out any file that is not listed, so the lists follow the tree.
file(GLOB_RECURSE files RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" CONFIGURE_DEPENDS *)
list(FILTER files EXCLUDE REGEX "(^|/)(\\.|__pycache__/|CMakeLists\\.txt$)|\\.egg-info/|~$")
set(scripts ${files})
list(FILTER scripts INCLUDE REGEX "\\.py$")
set(resources ${files})
list(FILTER resources EXCLUDE REGEX "\\.py$")

slicerMacroBuildScriptedModule(
  NAME ${MODULE_NAME}
  SCRIPTS ${scripts}
  RESOURCES ${resources}
  WITH_GENERIC_TESTS
  )

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT ${MODULE_NAME}.py)
endif()

cmake_minimum_required(VERSION 3.20.6...3.22.6 FATAL_ERROR)

project(GuidedMorphSlicer)

# The project has no public address yet. Until these two are filled in, the package names files of this repository.
set(GuidedMorphSlicer_HOMEPAGE "README.md" CACHE STRING "The project's home page")
set(GuidedMorphSlicer_FILES_URL "" CACHE STRING "Where the repository's files are served raw, ending in a slash")

set(EXTENSION_HOMEPAGE "${GuidedMorphSlicer_HOMEPAGE}")
set(EXTENSION_CONTRIBUTORS "The GuidedMorphSlicer project")
set(EXTENSION_DESCRIPTION "Aligns two scans of one patient, and checks whether the alignment can be trusted.")
set(EXTENSION_ICONURL "${GuidedMorphSlicer_FILES_URL}Resources/GuidedMorphSlicer.png")
file(GLOB screenshots RELATIVE "${PROJECT_SOURCE_DIR}" CONFIGURE_DEPENDS Resources/Screenshots/*.png)
list(TRANSFORM screenshots PREPEND "${GuidedMorphSlicer_FILES_URL}")
list(JOIN screenshots " " EXTENSION_SCREENSHOTURLS)
set(EXTENSION_DEPENDS "NA")  # PyTorch is installed on first use, apart from Slicer's own packages
set(EXTENSION_LICENSE_FILE "${PROJECT_SOURCE_DIR}/LICENSE")
set(EXTENSION_README_FILE "${PROJECT_SOURCE_DIR}/README.md")

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

add_subdirectory(GuidedMorphSlicer)

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})

# The file itself lies where the wheel takes it from. A link to it would not survive a checkout on Windows.
include("${CMAKE_CURRENT_LIST_DIR}/../python/wheel/data/share/cmake/kilnc/kilncConfigVersion.cmake")

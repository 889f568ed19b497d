sluice_library(python_format SOURCES stage.cpp PUBLIC sluice_pipeline)

sluice_library(python SOURCES engine.cpp executor.cpp interpreter.cpp output_log.cpp shared_file.cpp PUBLIC sluice_engine sluice_python_format)
sluice_embed(sluice_python sluice_stage.py)

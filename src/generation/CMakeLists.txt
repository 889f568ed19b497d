sluice_library(generation SOURCES completion.cpp generator.cpp step.cpp text.cpp PUBLIC sluice_pipeline sluice_scheduler)
sluice_embed(sluice_generation text_stage.py)

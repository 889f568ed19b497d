# The search sees only costs.
sluice_library(search
  SOURCES anneal.cpp blocks.cpp bounds.cpp branch_and_bound.cpp chain_labels.cpp chains.cpp cost_file.cpp
          cost_graph.cpp growing_stage.cpp mix.cpp partial_split.cpp placement.cpp probes.cpp problem.cpp
          search.cpp shortfall.cpp stages.cpp
  PUBLIC sluice_base)

# The readers of single files, which the fuzzers link alone.
sluice_library(tvm_readers
  SOURCES blob.cpp device_copies.cpp element_type.cpp elf_library.cpp graph.cpp mlf_metadata.cpp params.cpp
          storage_plan.cpp wasm_module.cpp
  PUBLIC sluice_tensor dlpack::dlpack)

sluice_library(tvm_format
  SOURCES aot_entry.cpp format.cpp library_file.cpp link.cpp mlf.cpp module_files.cpp pipeline_reader.cpp
          pipeline_writer.cpp split.cpp stage.cpp stage_builder.cpp unpack.cpp weights.cpp
  PUBLIC sluice_pipeline sluice_tvm_readers
  PRIVATE sluice_gpu LibArchive::LibArchive)

# The peers link nothing of Sluice's.
add_executable(ort-peer ort_peer.cpp)
target_link_libraries(ort-peer PRIVATE sluice_options onnxruntime::headers CLI11::CLI11 Threads::Threads)

add_executable(tvm-pipeline-peer tvm_pipeline_peer.cpp)
target_link_libraries(tvm-pipeline-peer PRIVATE sluice_options dlpack::dlpack CLI11::CLI11 ${CMAKE_DL_LIBS})

add_executable(library-rate library_rate.cpp)
target_link_libraries(library-rate PRIVATE sluice_options Sluice::sluice CLI11::CLI11)

add_executable(statistics-cost statistics_cost.cpp)
target_link_libraries(statistics-cost PRIVATE sluice_server)

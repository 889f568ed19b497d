# The peer links nothing of Sluice's.
add_executable(ort-peer ort_peer.cpp)
target_link_libraries(ort-peer PRIVATE sluice_options onnxruntime::onnxruntime CLI11::CLI11 Threads::Threads)

add_executable(statistics-cost statistics_cost.cpp)
target_link_libraries(statistics-cost PRIVATE sluice_server)

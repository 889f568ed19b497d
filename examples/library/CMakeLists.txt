cmake_minimum_required(VERSION 3.23)
project(SluiceExample LANGUAGES CXX)

if(NOT TARGET Sluice::sluice)
  find_package(Sluice 0.1 REQUIRED)
endif()

add_executable(three-stages three_stages.cpp)
target_link_libraries(three-stages PRIVATE Sluice::sluice)

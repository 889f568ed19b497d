nanobind_add_module(_native NB_SUPPRESS_WARNINGS arrays.cpp module.cpp)
target_link_libraries(_native PRIVATE Sluice::sluice)
target_compile_options(_native PRIVATE -Wall -Wextra -Werror)

#pragma once

#include <string_view>

namespace sluice::tvm {

// The address of a function that TVM's runtime would give a library, such as TVMBackendParallelLaunch or an
// fp16 helper. Null for any other name. None keeps state for a library or a stage: only for its thread.
// AOT code keeps tensors in its workspaces, so those must not show an earlier request's data.
void* find_service(std::string_view name, bool is_aot);

}  // namespace sluice::tvm

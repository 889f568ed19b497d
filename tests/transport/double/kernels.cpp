// Modules and launches. The parameters have the names that cuda.h gives them.
// NOLINTBEGIN(readability-identifier-naming)
#include <dlfcn.h>

#include <cstring>
#include <sstream>

#include "tests/transport/double/entry.h"
#include "tests/transport/double/twin.h"

using namespace cuda_double;

struct CUfunc_st {
  std::string name;
  int device = 0;
  Twin twin = nullptr;
  std::vector<std::string> types;  // of its parameters, as the PTX declares them
  unsigned allowed_shared_bytes = 48 << 10;
};

struct CUmod_st {
  std::map<std::string, CUfunc_st> functions;
  CUdeviceptr barrier_state = 0;
};

namespace {

using Sizes = std::array<unsigned, 3>;

void read_ptx(const std::string& ptx, CUmod_st& module) {
  std::istringstream words(ptx);
  void* twins = RTLD_DEFAULT;
  CUfunc_st* function = nullptr;
  for (std::string word; words >> word;) {
    if (word == "twin:" && std::getline(words >> std::ws, word)) {
      twins = dlopen(word.c_str(), RTLD_NOW);
    } else if (word == ".entry" && std::getline(words >> std::ws, word, '(')) {
      function = &(module.functions[word] = {word, current_device(),
                                             reinterpret_cast<Twin>(dlsym(twins, (word + "_twin").c_str()))});
    } else if (word == ".param" && function != nullptr) {
      words >> function->types.emplace_back();
    } else if (word == "{") {
      function = nullptr;
    }
  }
}

std::string json_list(const Sizes& sizes) {
  return "[" + std::to_string(sizes[0]) + ", " + std::to_string(sizes[1]) + ", " + std::to_string(sizes[2]) +
         "]";
}

Sizes nth_index(unsigned n, const Sizes& sizes) {
  return {n % sizes[0], n / sizes[0] % sizes[1], n / sizes[0] / sizes[1]};
}

// What a kernel writes shows only afterwards.
void run_twin(const Work& work, Twin twin, std::vector<std::uint64_t> values, const Sizes& grid,
              const Sizes& block) {
  std::map<const std::byte*, std::vector<std::byte>> before;
  std::vector<void*> arguments;
  for (std::uint64_t& value : values) {
    arguments.push_back(&value);
    const auto [allocation, start] = Machine::get().find(pointer_to(value));
    if (allocation == nullptr) continue;
    before[start] = allocation->contents;
    value = reinterpret_cast<std::uint64_t>(work.read(pointer_to(value), 1, work.device));
  }
  for (unsigned b = 0; b < grid[0] * grid[1] * grid[2]; ++b) {
    for (unsigned t = 0; t < block[0] * block[1] * block[2]; ++t)
      twin({arguments.data(), nth_index(b, grid), nth_index(t, block), block});
  }
  for (const auto& [start, contents] : before) {
    if (std::memcmp(contents.data(), Machine::get().find(start).first->contents.data(), contents.size()) != 0)
      work.write(start, 1, work.device);
  }
}

}  // namespace

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  const std::string ptx = static_cast<const char*>(image);
  const CUresult result = enter(__func__, Needs::kContext, [&](Machine& machine, Lock&) {
    if (ptx.find(".version") == std::string::npos) return CUDA_ERROR_INVALID_PTX;
    read_ptx(ptx, *(*module = new CUmod_st));
    ++machine.live["modules"];
    return CUDA_SUCCESS;
  });
  const bool has_state =
      result == CUDA_SUCCESS && ptx.find("__tvm_global_barrier_state") != std::string::npos;
  const CUresult allocated = has_state ? cuMemAlloc(&(*module)->barrier_state, 4) : result;
  if (has_state && allocated != CUDA_SUCCESS) cuModuleUnload(*module);
  return allocated;
}

CUresult cuModuleUnload(CUmodule hmod) {
  if (hmod->barrier_state != 0) cuMemFree(hmod->barrier_state);
  return enter(__func__, Needs::kContextAndAlwaysRuns, [&](Machine& machine, Lock&) {
    delete hmod;
    --machine.live["modules"];
  });
}

CUresult cuModuleGetFunction(CUfunction* hfunc, CUmodule hmod, const char* name) {
  return enter(__func__, Needs::kContext, [&](Machine&, Lock&) {
    if (!hmod->functions.contains(name)) return CUDA_ERROR_NOT_FOUND;
    *hfunc = &hmod->functions[name];
    if ((*hfunc)->twin == nullptr) violation(std::string("no twin for the kernel ") + name);
    return CUDA_SUCCESS;
  });
}

CUresult cuModuleGetGlobal(CUdeviceptr* dptr, size_t* /*bytes*/, CUmodule hmod, const char* /*name*/) {
  return enter("cuModuleGetGlobal", Needs::kContext, [&](Machine& machine, Lock&) {
    machine.log(R"("call": "barrier")");
    return (*dptr = hmod->barrier_state) != 0 ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
  });
}

CUresult cuFuncSetAttribute(CUfunction hfunc, CUfunction_attribute attrib, int value) {
  if (attrib != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return CUDA_ERROR_INVALID_VALUE;
  return enter(__func__, Needs::kContext, [&](Machine&, Lock&) { hfunc->allowed_shared_bytes = value; });
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                        unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ, unsigned sharedMemBytes,
                        CUstream hStream, void** kernelParams, void** /*extra*/) {
  const Sizes grid{gridDimX, gridDimY, gridDimZ};
  const Sizes block{blockDimX, blockDimY, blockDimZ};
  return enter("cuLaunchKernel", Needs::kContext, [&](Machine& machine, Lock&) {
    if (f->device != current_device()) violation("a kernel is launched on another device than its module's");
    const unsigned threads = blockDimX * blockDimY * blockDimZ;
    if (threads == 0 || threads > 1024 || gridDimX * gridDimY * gridDimZ == 0 ||
        sharedMemBytes > f->allowed_shared_bytes)
      return CUDA_ERROR_INVALID_VALUE;
    std::vector<std::uint64_t> values(f->types.size());
    std::string listed;
    for (std::size_t i = 0; i < values.size(); ++i) {
      std::memcpy(&values[i], kernelParams[i], std::stoi(f->types[i].substr(2)) / 8);
      const Allocation* memory = machine.find(pointer_to(values[i])).first;
      listed += (i > 0 ? ", " : "") +
                (memory != nullptr && memory->device == f->device ? "\"memory\"" : std::to_string(values[i]));
    }
    machine.log(R"("call": "launch", "kernel": ")" + f->name + R"(", "grid": )" + json_list(grid) +
                R"(, "block": )" + json_list(block) + R"(, "shared_bytes": )" +
                std::to_string(sharedMemBytes) + R"(, "arguments": [)" + listed + R"(], "device": )" +
                std::to_string(f->device) + R"(, "stream": )" + std::to_string(stream_of(hStream).id));
    own_stream(hStream).enqueue(
        [=, twin = f->twin](const Work& work) { run_twin(work, twin, values, grid, block); });
    return CUDA_SUCCESS;
  });
}
// NOLINTEND(readability-identifier-naming)

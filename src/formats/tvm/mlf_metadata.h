#pragma once

#include <map>
#include <optional>
#include <string>

#include "formats/tvm/graph.h"

// What the text files of a Model Library Format archive say about its model.
namespace sluice::tvm {

// One model's entry in metadata.json.
struct MlfModule {
  struct Port {
    DLDataType type{};
    std::size_t bytes = 0;
  };

  std::string name;
  std::string target;
  bool is_aot = false;
  std::map<std::string, Port> inputs;  // older archives list neither
  std::map<std::string, Port> outputs;
};

// `wanted` is a model's name. It may be empty if the archive has only one.
MlfModule parse_mlf_metadata(std::string_view json, const std::string& wanted);

// The tensors of an AOT model, in the order in which its entry point takes them.
struct AotInterface {
  struct Port {
    std::string name;
    Entry entry;
  };

  std::vector<Port> inputs;
  std::vector<Port> outputs;
};

// `header` is empty for the packed interface. Shapes come from the Relay text, and without that are flat.
AotInterface describe_aot(const MlfModule& module, std::string_view header, std::string_view relay);

// One node, which calls `function`. Each of `shapes` replaces that of the input or output that it names.
Graph aot_graph(AotInterface interface, const std::string& function,
                const std::map<std::string, Shape>& shapes);

}  // namespace sluice::tvm

#include "formats/tvm/weights.h"

#include "base/text.h"
#include "platform/machine.h"
#include "platform/pages.h"

namespace sluice::tvm {
namespace {

// Only a params file tells weights from inputs, but the compiler names the weights that it binds p0, p1...
std::optional<unsigned> weight_number_in(std::string_view name) {
  return name.starts_with('p') ? parse_number<unsigned>(name.substr(1)) : std::nullopt;
}

void require_fit(const Param& param, const Entry& entry) {
  if (name_of(param.type) != name_of(entry.type) || param.shape != entry.shape) {
    fail("weight {} is {} {}, but the graph needs {} {}; give the params that were built with this graph",
         quote(param.name), name_of(param.type), format_shape(param.shape), name_of(entry.type),
         format_shape(entry.shape));
  }
}

}  // namespace

std::vector<Param> match_params(const Graph& graph, const std::vector<Param>& offered,
                                const LinkedParams& linked) {
  std::map<std::string_view, const Param*> by_name;
  for (const Param& param : offered) by_name[param.name] = &param;

  // A graph begins with its inputs, which may have such names too, if they start no run of weights.
  bool among_inputs = true;
  std::vector<Param> matched;
  std::vector<std::string_view> missing;
  for (const Node& node : graph.nodes) {
    among_inputs = among_inputs && node.is_argument();
    if (!node.is_argument()) continue;
    const Entry& entry = graph.entries[node.outputs[0]];
    if (const auto found = by_name.find(node.name); found != by_name.end()) {
      require_fit(matched.emplace_back(*found->second), entry);
      among_inputs = false;
    } else if (const void* data = linked ? linked(entry.stored_id) : nullptr) {
      matched.push_back(
          {node.name, entry.type, entry.shape, {static_cast<const char*>(data), entry.bytes()}});
    } else if (const auto number = weight_number_in(node.name)) {
      if (*number == 0 ? entry.node > 0 : by_name.contains(fmt::format("p{}", *number + 1)))
        among_inputs = false;
      if (!among_inputs) missing.push_back(node.name);
    }
  }
  if (linked && !missing.empty()) {
    fail("weight {} is missing{}; give the params that were built with this graph", quote(missing.front()),
         missing.size() > 1 ? fmt::format(", and {} more", missing.size() - 1) : "");
  }
  return matched;
}

Weights copy_weights(const std::vector<Param>& params, const MappedFile* source) {
  constexpr std::size_t kPiece = std::size_t{4} << 20U;
  std::size_t total = 0;
  for (const Param& param : params) total += round_up(param.data.size(), BufferPool::kAlignment);
  // A module that does not fit can still be measured and cut, as its nodes read their weights in turn.
  const bool fits = total < kPiece || total < usable_memory_bytes() / 4 * 3;
  const std::shared_ptr<std::byte> block = fits ? allocate_pages(total) : allocate_pages_in_a_file(total);

  Weights weights;
  char* next = reinterpret_cast<char*>(block.get());
  for (const Param& param : params) {
    for (std::size_t done = 0; done < param.data.size(); done += kPiece) {
      param.data.copy(next + done, kPiece, done);
      if (source != nullptr) source->drop_pages();
    }
    weights[std::string(param.name)] = {data_type_of(param.type), param.shape, {block, next}};
    next += round_up(param.data.size(), BufferPool::kAlignment);
  }
  return weights;
}

void write_params_file(const std::filesystem::path& path, const std::vector<Param>& params) {
  OutputFile file(path);
  write_params(params, [&](std::string_view bytes) { file.write(bytes); });
}

std::vector<Param> params_of(const std::vector<NamedTensor>& tensors) {
  std::vector<Param> params;
  for (const NamedTensor& named : tensors) {
    const DLDataType type =
        with_context("tensor " + quote(named.name), [&] { return element_type_of(named.tensor.type()); });
    params.push_back({named.name, type, named.tensor.shape(), as_text(named.tensor.bytes())});
  }
  return params;
}

}  // namespace sluice::tvm

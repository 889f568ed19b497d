#include "formats/tvm/graph.h"

#include <algorithm>
#include <set>

#include "base/json.h"
#include "base/json_value.h"
#include "base/text.h"
#include "formats/tvm/storage_plan.h"

namespace sluice::tvm {
namespace {

// One of the graph's attributes, written as [TAG, [a value for each entry]].
std::vector<JsonValue> per_entry(const JsonValue& attribute, std::optional<std::size_t> count = {}) {
  const std::vector<JsonValue> pair = attribute.items();
  if (pair.size() != 2) attribute.refuse("must be a tag and a list");
  std::vector<JsonValue> values = pair.back().items();
  if (count && values.size() != *count) {
    attribute.refuse("has {}, but attrs.dltype has {}", count_of(values.size(), "value"), *count);
  }
  return values;
}

Shape read_shape(const JsonValue& value) {
  Shape shape;
  for (const JsonValue& size : value.items()) shape.push_back(static_cast<std::int64_t>(size.as_size()));
  if (shape.size() > kMaxRank) value.refuse("has {} dimensions; the limit is {}", shape.size(), kMaxRank);
  element_count(shape);
  return shape;
}

std::vector<Entry> read_entries(const JsonValue& attributes, std::size_t device_type) {
  const std::vector<JsonValue> types = per_entry(attributes.at("dltype"));
  const std::vector<JsonValue> shapes = per_entry(attributes.at("shape"), types.size());
  const std::vector<JsonValue> ids = per_entry(attributes.at("storage_id"), types.size());
  std::vector<Entry> entries;
  for (std::size_t i = 0; i < types.size(); ++i) {
    entries.push_back({.type = parse_element_type(types[i].text()),
                       .shape = read_shape(shapes[i]),
                       .device_type = device_type,
                       .stored_id = ids[i].as_size()});
  }
  if (const auto devices = attributes.find("device_index")) {
    auto entry = entries.begin();
    for (const JsonValue& type : per_entry(*devices, entries.size())) {
      (entry++)->device_type = type.as_size() > 0 ? type.as_size() : device_type;  // 0 is "not annotated"
    }
  }
  if (const auto scopes = attributes.find("storage_scope")) {
    for (const JsonValue& scope : per_entry(*scopes)) {
      if (scope.text().empty() || scope.text() == "global") continue;
      scope.refuse("is {}, but Sluice has only global memory; compile without textures", quote(scope.text()));
    }
  }
  return entries;
}

// A node's attributes are numbers in strings.
std::size_t read_count(const JsonValue& value) {
  const auto count = parse_number<std::size_t>(value.text());
  if (!count) value.refuse("is {}, not a count", quote(value.text()));
  return *count;
}

class GraphReader {
 public:
  Graph read(const JsonValue& root, std::size_t device_type) && {
    const std::vector<JsonValue> nodes = root.at("nodes").items();
    entries_ = read_entries(root.at("attrs"), device_type);
    for (const JsonValue& node : nodes) read_node(node);
    if (graph_.entries.size() != entries_.size()) {
      fail("the nodes have {}, but attrs describes {}", count_of(graph_.entries.size(), "output"),
           entries_.size());
    }
    check_row_pointers(root.at("node_row_ptr"));
    check_arguments(root.at("arg_nodes"));
    for (const JsonValue& head : root.at("heads").items()) graph_.heads.push_back(read_reference(head));
    if (graph_.heads.empty()) fail("the graph has no outputs");
    return std::move(graph_);
  }

 private:
  // Reads a reference to an output of a node read so far, and returns that entry.
  std::size_t read_reference(const JsonValue& value) const {
    const std::vector<JsonValue> parts = value.items();
    if (parts.size() < 2) value.refuse("must be [node, output]");
    if (parts[0].as_size() >= graph_.nodes.size()) {
      value.refuse("points at node {}, but only {} can be read there", parts[0].as_size(),
                   count_of(graph_.nodes.size(), "node"));
    }
    const Node& node = graph_.nodes[parts[0].as_size()];
    if (parts[1].as_size() >= node.outputs.size()) {
      value.refuse("points at output {} of {}, which has {}", parts[1].as_size(), quote(node.name),
                   node.outputs.size());
    }
    return node.outputs[parts[1].as_size()];
  }

  // Returns how many outputs it has.
  std::size_t read_call(const JsonValue& value, Node& node) const {
    const JsonValue attributes = value.at(value.find("attr") ? "attr" : "attrs");
    node.function = attributes.at("func_name").text();
    if (node.function.empty()) attributes.refuse("has an empty func_name");
    node.flatten = read_count(attributes.at("flatten_data")) != 0;
    for (const JsonValue& input : value.at("inputs").items()) node.inputs.push_back(read_reference(input));
    return read_count(attributes.at("num_outputs"));
  }

  void read_node(const JsonValue& value) {
    Node node{.name = value.at("name").text()};
    const std::string op = value.at("op").text();
    if (op != "null" && op != "tvm_op") value.refuse("has the op {}, not null or tvm_op", quote(op));
    const std::size_t outputs = op == "null" ? 1 : read_call(value, node);
    if (outputs == 0) value.refuse("has no outputs");
    if (outputs > entries_.size() - graph_.entries.size()) {
      value.refuse("has outputs beyond the {} that attrs describes", entries_.size());
    }
    const auto own = std::span(entries_).subspan(graph_.entries.size(), outputs);
    if (node.is_view() || node.is_copy()) {
      if (node.inputs.empty() || outputs != 1 || graph_.entries[node.inputs[0]].bytes() != own[0].bytes()) {
        value.refuse("is a {}, so it needs one output of the size of its input", node.function);
      }
    }
    graph_.add(std::move(node), {own.begin(), own.end()});
  }

  void check_row_pointers(const JsonValue& value) const {
    const std::vector<JsonValue> rows = value.items();
    if (rows.size() != graph_.nodes.size() + 1) value.refuse("must have one value more than there are nodes");
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const std::size_t first = i < graph_.nodes.size() ? graph_.nodes[i].outputs.front() : entries_.size();
      if (rows[i].as_size() != first)
        rows[i].refuse("is {}, but the nodes make it {}", rows[i].as_size(), first);
    }
  }

  void check_arguments(const JsonValue& value) const {
    std::set<std::size_t> listed;
    for (const JsonValue& item : value.items()) {
      if (item.as_size() >= graph_.nodes.size() || !graph_.nodes[item.as_size()].is_argument()) {
        item.refuse("points at node {}, which is no input or weight", item.as_size());
      }
      listed.insert(item.as_size());
    }
    std::set<std::string_view> names;
    for (std::size_t i = 0; i < graph_.nodes.size(); ++i) {
      const Node& node = graph_.nodes[i];
      if (!node.is_argument()) continue;
      if (!listed.contains(i)) value.refuse("leaves out {}", quote(node.name));
      if (node.name.empty()) fail("node {} is an input without a name; give it one", i);
      if (!names.insert(node.name).second) fail("two inputs are named {}; rename one", quote(node.name));
    }
  }

  std::vector<Entry> entries_;  // as the attributes describe them
  Graph graph_;
};

Json references_to(const Graph& graph, const std::vector<std::size_t>& entries) {
  Json references = Json::array();
  for (const std::size_t entry : entries) {
    const std::size_t node = graph.entries[entry].node;
    references.push_back(Json::array({node, entry - graph.nodes[node].outputs.front(), 0}));
  }
  return references;
}

Json entry_attributes(const Graph& graph) {
  Json types = Json::array();
  Json shapes = Json::array();
  Json devices = Json::array();
  for (const Entry& entry : graph.entries) {
    types.push_back(name_of(entry.type));
    shapes.push_back(std::vector(entry.shape.begin(), entry.shape.end()));
    devices.push_back(entry.device_type);
  }
  return {{"dltype", Json::array({"list_str", types})},
          {"shape", Json::array({"list_shape", shapes})},
          {"device_index", Json::array({"list_int", devices})},
          {"storage_id", Json::array({"list_int", plan_storage(graph).buffer_of})}};
}

}  // namespace

const Node& Graph::add(Node node, std::vector<Entry> outputs) {
  node.outputs.clear();
  for (Entry& entry : outputs) {
    entry.node = nodes.size();
    node.outputs.push_back(entries.size());
    entries.push_back(std::move(entry));
  }
  return nodes.emplace_back(std::move(node));
}

std::vector<std::size_t> calls_needed_for(const Graph& graph, const std::vector<std::size_t>& entries) {
  std::vector<bool> needed(graph.nodes.size());
  for (const std::size_t entry : entries) needed[graph.entries[entry].node] = true;
  std::vector<std::size_t> calls;
  for (std::size_t node = needed.size(); node-- > 0;) {
    if (!needed[node] || graph.nodes[node].is_argument()) continue;
    for (const std::size_t entry : graph.nodes[node].inputs) needed[graph.entries[entry].node] = true;
    calls.push_back(node);
  }
  std::ranges::reverse(calls);
  return calls;
}

Graph parse_graph(std::string_view json, std::size_t device_type) {
  return GraphReader().read(JsonValue::parse(json), device_type);
}

std::string format_graph(const Graph& graph) {
  Json nodes = Json::array();
  Json arguments = Json::array();
  Json rows = Json::array();
  for (const Node& node : graph.nodes) {
    Json written{{"op", node.is_argument() ? "null" : "tvm_op"},
                 {"name", node.name},
                 {"inputs", references_to(graph, node.inputs)}};
    if (node.is_argument()) {
      arguments.push_back(nodes.size());
    } else {
      written["attrs"] = {{"func_name", node.function},
                          {"num_inputs", std::to_string(node.inputs.size())},
                          {"num_outputs", std::to_string(node.outputs.size())},
                          {"flatten_data", node.flatten ? "1" : "0"}};
    }
    nodes.push_back(std::move(written));
    rows.push_back(node.outputs.front());
  }
  rows.push_back(graph.entries.size());
  return dump({{"nodes", nodes},
               {"arg_nodes", arguments},
               {"heads", references_to(graph, graph.heads)},
               {"node_row_ptr", rows},
               {"attrs", entry_attributes(graph)}},
              1) +
         "\n";
}

}  // namespace sluice::tvm

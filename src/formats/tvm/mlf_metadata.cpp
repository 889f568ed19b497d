#include "formats/tvm/mlf_metadata.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/json_value.h"
#include "base/text.h"
#include "formats/tvm/element_type.h"
#include "tensor/signature.h"

namespace sluice::tvm {
namespace {

constexpr std::size_t kMostAotPorts = 1024;
constexpr std::size_t kNowhere = std::string_view::npos;

// As TVM makes a C identifier of a name.
std::string as_identifier(std::string name) {
  std::ranges::replace_if(name, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '_');
  return name;
}

JsonValue choose_module(const JsonValue& root, const std::string& wanted) {
  const std::optional<JsonValue> modules = root.find("modules");
  const std::vector<std::string> names =
      modules ? modules->keys() : std::vector{root.at("model_name").text()};
  if (names.empty()) fail("it lists no model");
  if (wanted.empty() && names.size() > 1) {
    fail(
        "it lists several models, such as {} and {}; choose one with a stage's `model_name` in a pipeline "
        "file",
        quote(names[0]), quote(names[1]));
  }
  if (!wanted.empty() && std::ranges::count(names, wanted) == 0)
    fail("it lists no model {}; {}", quote(wanted), suggest(wanted, names));
  return modules ? modules->at(wanted.empty() ? names.front() : wanted) : root;
}

std::map<std::string, MlfModule::Port> read_ports(const std::optional<JsonValue>& listed) {
  std::map<std::string, MlfModule::Port> ports;
  if (!listed) return ports;
  for (const std::string& name : listed->keys()) {
    const JsonValue port = listed->at(name);
    ports[name] = {parse_element_type(port.at("dtype").text()), port.at("size").as_size()};
  }
  if (ports.size() > kMostAotPorts) listed->refuse("has more than the limit of {} tensors", kMostAotPorts);
  return ports;
}

// Empty unless both marks are there.
std::string_view text_between(std::string_view text, std::string_view open, std::string_view close) {
  const std::size_t start = text.find(open);
  const std::size_t end = start == kNowhere ? kNowhere : text.find(close, start + open.size());
  return end == kNowhere ? "" : text.substr(start + open.size(), end - start - open.size());
}

std::string without_comments(std::string_view text) {
  std::string kept;
  for (std::size_t start = 0; (start = text.find("/*")) != kNowhere;) {
    kept += text.substr(0, start);
    text.remove_prefix(std::min(text.find("*/", start + 2), text.size() - 2) + 2);
  }
  return kept.append(text);
}

// From "(1, 3), float32" or, for a scalar, "float32".
Entry parse_relay_type(std::string_view text) {
  Entry entry;
  for (const std::string_view size : split(text_between(text, "(", ")"), ',')) {
    if (trim(size).empty()) continue;
    const auto number = parse_number<std::uint32_t>(split(trim(size), 'i').front());  // as in "3i64"
    if (!number || entry.shape.size() == kMaxRank) fail("{} is no fixed shape", quote(text));
    entry.shape.push_back(*number);
  }
  element_count(entry.shape);
  entry.type = parse_element_type(trim(split(text, ',').back()));
  return entry;
}

// Takes the next tensor's type off a list, which may have tuples in it.
Entry take_relay_type(std::string_view& list) {
  list.remove_prefix(std::min(list.find_first_not_of("(), "), list.size()));
  const bool is_scalar = !take_prefix(list, "Tensor[");
  const std::string_view type = list.substr(0, list.find_first_of(is_scalar ? "), " : "]"));
  list.remove_prefix(std::min(type.size() + 1, list.size()));
  return parse_relay_type(type);
}

// From "def @main(%x: Tensor[(1, 3), float32], ...) -> Tensor[(1), float32] {". Weights may be among the
// inputs. It has no outputs if the types were not inferred.
AotInterface read_relay_signature(std::string_view relay) {
  const std::string line = without_comments(text_between(relay, "def @main(", "{\n"));
  const std::size_t arrow = std::min(line.rfind(") -> "), line.size());
  AotInterface signature;
  for (std::string_view rest = std::string_view(line).substr(0, arrow); take_prefix(rest, "%");) {
    std::string_view name = rest.substr(0, rest.find(": "));
    rest.remove_prefix(std::min(name.size() + 2, rest.size()));
    name = name.substr(0, name.find(" {"));  // its virtual device
    signature.inputs.push_back({std::string(name), take_relay_type(rest)});
    rest.remove_prefix(std::min(rest.find('%'), rest.size()));
  }
  std::string_view results = std::string_view(line).substr(std::min(arrow + 5, line.size()));
  while (results.find_first_not_of("(), ") != kNowhere)
    signature.outputs.push_back({output_name(signature.outputs.size()), take_relay_type(results)});
  return signature;
}

// The members of `struct tvmgen_NAME_inputs`, or of its `outputs`.
std::vector<std::string> struct_members(std::string_view header, std::string_view which) {
  std::vector<std::string> names;
  for (const std::string_view member : split(text_between(header, fmt::format("_{} {{", which), "}"), ';')) {
    if (std::string_view name = trim(member); take_prefix(name, "void*")) names.emplace_back(trim(name));
  }
  if (names.size() > kMostAotPorts) fail("it has more than the limit of {} {}", kMostAotPorts, which);
  return names;
}

// Relay's printer puts a "v" before a name that does not start with a letter.
const AotInterface::Port* find_in_relay(const AotInterface& relay, const std::string& name) {
  for (const std::string& identifier : {as_identifier(name), "v" + as_identifier(name)}) {
    for (const AotInterface::Port& input : relay.inputs) {
      if (input.name.size() == identifier.size() && as_identifier(input.name) == identifier) return &input;
    }
  }
  return nullptr;
}

// The metadata describes the compiled code, so the Relay text counts only where it agrees.
AotInterface::Port describe_port(const std::string& identifier,
                                 const std::map<std::string, MlfModule::Port>& listed,
                                 const AotInterface::Port* in_relay) {
  for (const auto& [name, port] : listed) {
    if (as_identifier(name) != as_identifier(identifier)) continue;
    if (in_relay != nullptr && name_of(in_relay->entry.type) == name_of(port.type) &&
        in_relay->entry.bytes() == port.bytes)
      return {name, in_relay->entry};
    const Shape flat{static_cast<std::int64_t>(port.bytes / size_of(data_type_of(port.type)))};
    return {name, {port.type, flat}};
  }
  if (in_relay == nullptr)
    fail(
        "neither its metadata nor its Relay text describes {}; call InferType on the module before building "
        "it",
        quote(identifier));
  return *in_relay;
}

AotInterface describe_c_interface(const MlfModule& module, std::string_view text, const AotInterface& relay) {
  const std::string header = without_comments(text);
  const std::vector<std::string> inputs = struct_members(header, "inputs");
  const std::vector<std::string> outputs = struct_members(header, "outputs");
  if (outputs.empty() || split(text_between(header, "_run(", ")"), ',').size() != 2) {
    fail(
        "its entry point takes more or less than inputs and outputs; build it without devices, workspace "
        "pools of your own or tir.usmp.use_workspace_io");
  }
  AotInterface interface;
  for (const std::string& name : inputs)
    interface.inputs.push_back(describe_port(name, module.inputs, find_in_relay(relay, name)));
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const bool is_in_relay = relay.outputs.size() == outputs.size();
    interface.outputs.push_back(
        {output_name(i),
         describe_port(outputs[i], module.outputs, is_in_relay ? &relay.outputs[i] : nullptr).entry});
  }
  return interface;
}

// The metadata's keys are sorted, so only the Relay text has the inputs' order.
AotInterface describe_packed_interface(const MlfModule& module, const AotInterface& relay) {
  constexpr std::string_view kAdvice = R"(build it with "interface-api": "c", or for the graph executor)";
  if (module.outputs.empty() && relay.outputs.empty())
    fail("neither its metadata nor its Relay text lists its outputs; {}", kAdvice);
  if (module.outputs.empty()) return relay;
  std::map<const AotInterface::Port*, AotInterface::Port> in_order;
  for (const auto& [name, port] : module.inputs) {
    const AotInterface::Port* found = find_in_relay(relay, name);
    if (found == nullptr && module.inputs.size() > 1)
      fail("its Relay text does not give the place of input {}; {}", quote(name), kAdvice);
    in_order[found] = describe_port(name, module.inputs, found);
  }
  AotInterface interface;
  for (const auto& [place, input] : in_order) interface.inputs.push_back(input);
  if (relay.outputs.size() == module.outputs.size()) interface.outputs = relay.outputs;
  for (std::size_t i = interface.outputs.size(); i < module.outputs.size(); ++i) {
    const std::string name =
        module.outputs.size() == 1 ? module.outputs.begin()->first : fmt::format("output{}", i);
    interface.outputs.push_back({output_name(i), describe_port(name, module.outputs, nullptr).entry});
  }
  return interface;
}

}  // namespace

MlfModule parse_mlf_metadata(std::string_view json, const std::string& wanted) {
  const JsonValue entry = choose_module(JsonValue::parse(json), wanted);
  if (const auto style = entry.find("style"); style && style->text() == "operator")
    fail("it holds single operators and no model; export the result of relay.build");
  MlfModule module{.name = entry.at("model_name").text()};
  if (module.name != as_identifier(module.name)) entry.at("model_name").refuse("must be a C identifier");
  std::set<std::string> targets;
  if (const auto target = entry.find("target"); target && target->is_list()) {
    for (const JsonValue& item : target->items()) targets.insert(item.text());
  } else if (target) {
    for (const std::string& device : target->keys()) targets.insert(target->at(device).text());
  }
  module.target = fmt::format("{}", fmt::join(targets, ", "));
  for (const JsonValue& executor : entry.at("executors").items()) module.is_aot |= executor.text() == "aot";
  if (!module.is_aot) return module;
  for (const JsonValue& device : entry.at("memory").at("functions").at("main").items()) {
    module.inputs.merge(read_ports(device.find("inputs")));
    module.outputs.merge(read_ports(device.find("outputs")));
  }
  return module;
}

AotInterface describe_aot(const MlfModule& module, std::string_view header, std::string_view relay) {
  AotInterface signature;
  try {
    signature = read_relay_signature(relay);
  } catch (const Error&) {
    signature = {};  // its notation changed between releases, and the metadata may do without it
  }
  return header.empty() ? describe_packed_interface(module, signature)
                        : describe_c_interface(module, header, signature);
}

Graph aot_graph(AotInterface interface, const std::string& function,
                const std::map<std::string, Shape>& shapes) {
  std::vector<std::string> known = names_of(interface.inputs);
  std::ranges::move(names_of(interface.outputs), std::back_inserter(known));
  for (const auto& [name, shape] : shapes) {
    const auto index = static_cast<std::size_t>(std::ranges::find(known, name) - known.begin());
    if (index == known.size()) fail("it has no input or output {}; {}", quote(name), suggest(name, known));
    const std::size_t inputs = interface.inputs.size();
    Shape& own =
        index < inputs ? interface.inputs[index].entry.shape : interface.outputs[index - inputs].entry.shape;
    if (element_count(shape) != element_count(own)) {
      fail("{} has {}, so its shape cannot be {}", quote(name), count_of(element_count(own), "element"),
           format_shape(shape));
    }
    own = shape;
  }
  Graph graph;
  Node call{.name = "main", .function = function};
  std::set<std::string> taken;
  for (const auto& [name, entry] : interface.inputs) {
    if (!taken.insert(name).second) fail("two of its inputs are named {}; rename one", quote(name));
    call.inputs.push_back(graph.add({.name = name}, {entry}).outputs.front());
  }
  std::vector<Entry> results;
  for (AotInterface::Port& output : std::exchange(interface.outputs, {}))
    results.push_back(std::move(output.entry));
  graph.heads = graph.add(std::move(call), std::move(results)).outputs;
  return graph;
}

}  // namespace sluice::tvm

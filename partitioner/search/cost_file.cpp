#include "partitioner/search/cost_file.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "base/json.h"
#include "base/json_value.h"
#include "base/text.h"
#include "partitioner/search/blocks.h"

namespace sluice {
namespace {

constexpr std::size_t kCostFormat = 1;
constexpr std::size_t kMostCostNodes = 200'000;
constexpr std::size_t kMostTimings = 256;
constexpr std::size_t kLargestBatch = 1U << 20U;

std::size_t read_count(const JsonValue& value, std::size_t least, std::size_t most) {
  const std::size_t count = value.as_size();
  if (count < least || count > most) value.refuse("must be from {} to {}", least, most);
  return count;
}

std::vector<JsonValue> read_list(const JsonValue& value, std::size_t most) {
  std::vector<JsonValue> items = value.items();
  if (items.empty() || items.size() > most) value.refuse("must have from 1 to {} items", most);
  return items;
}

double amount_or(const JsonValue& object, const std::string& key, double absent) {
  const auto value = object.find(key);
  return value ? value->as_double() : absent;
}

std::string text_or(const JsonValue& object, const std::string& key, const std::string& absent) {
  const auto value = object.find(key);
  return value ? value->text() : absent;
}

// Reading that is common to Sluice's format and that of Tarnawski et al.
class CostReader {
 public:
  CostFile read(const JsonValue& root) && {
    if (root.find("maxFPGAs")) {
      read_workload(root);
    } else if (root.find("costs")) {
      read_own(root);
    } else {
      fail("it has neither `costs` nor `maxFPGAs`; `sluice profile --costs FILE` writes a cost table");
    }
    for (CostGraph::Value& value : graph().values) {
      std::ranges::sort(value.consumers);
      value.consumers.erase(std::ranges::unique(value.consumers).begin(), value.consumers.end());
    }
    require_no_cycle();
    return std::move(file_);
  }

 private:
  CostGraph& graph() { return file_.table.graph; }

  CostGraph::Node& add_node(const JsonValue& node, const std::string& bytes_key,
                            const std::string& group_key) {
    const std::int64_t id = node.at("id").as_int();
    if (!index_of_.emplace(id, index_of_.size()).second) node.at("id").refuse("repeats the id {}", id);
    file_.node_ids.push_back(id);
    const auto group = node.find(group_key);
    return graph().nodes.emplace_back(
        CostGraph::Node{.name = text_or(node, "name", std::to_string(id)),
                        .weight_bytes = amount_or(node, bytes_key, 0),
                        .group = group ? std::optional(group->as_int()) : std::nullopt});
  }

  std::size_t node_at(const JsonValue& id) const {
    const auto found = index_of_.find(id.as_int());
    if (found == index_of_.end()) id.refuse("is {}, and no node has that id", id.as_int());
    return found->second;
  }

  void add_consumer(CostGraph::Value& value, const JsonValue& id) const {
    if (value.consumers.emplace_back(node_at(id)) == value.producer)
      id.refuse("makes a cycle: a node reads itself");
  }

  void require_no_cycle() {
    const planning::Blocks blocks = planning::without_cycles(graph(), planning::single_nodes(graph()));
    std::map<planning::Block, std::size_t> first_of;
    for (std::size_t node = 0; node < blocks.block_of.size(); ++node) {
      const std::size_t first = first_of.emplace(blocks.block_of[node], node).first->second;
      if (first == node) continue;
      fail("nodes {} and {} lie on a cycle; remove an edge", file_.node_ids[first], file_.node_ids[node]);
    }
  }

  // An edge's cost stands in for its bytes, which cost an accelerator 1 and a CPU nothing.
  void read_workload(const JsonValue& root) {
    const auto pool = [&](const char* kind, const char* key) {
      CostTable::Pool made{.kind = kind,
                           .ids = std::vector<int>(read_count(root.at(key), 0, kMostDevicesInPool)),
                           .timings = {{}}};
      std::iota(made.ids.begin(), made.ids.end(), 0);
      return made;
    };
    CostTable::Pool accelerators = pool("accelerator", "maxFPGAs");
    CostTable::Pool cpus = pool("cpu", "maxCPUs");
    accelerators.memory = root.at("maxSizePerFPGA").as_double();
    accelerators.time_per_byte = 1;
    for (const JsonValue& node : read_list(root.at("nodes"), kMostCostNodes)) {
      add_node(node, "size", "colorClass");
      if (const auto backward = node.find("isBackwardNode"); backward && backward->as_bool_or_bit()) {
        backward->refuse("is set; Sluice plans inference graphs only");
      }
      const auto supported = node.find("supportedOnFpga");
      accelerators.timings[0].times.push_back(
          !supported || supported->as_bool_or_bit() ? node.at("fpgaLatency").as_double() : kUnlimited);
      cpus.timings[0].times.push_back(node.at("cpuLatency").as_double());
    }
    std::map<std::size_t, CostGraph::Value> outputs;
    for (const JsonValue& edge : root.at("edges").items()) {
      const std::size_t producer = node_at(edge.at("sourceId"));
      const double cost = edge.at("cost").as_double();
      CostGraph::Value& output =
          outputs.emplace(producer, CostGraph::Value{.producer = producer, .bytes = cost}).first->second;
      if (output.bytes != cost)
        edge.at("cost").refuse("differs from that of another edge with this sourceId");
      add_consumer(output, edge.at("destId"));
    }
    for (auto& [producer, output] : outputs) graph().values.push_back(std::move(output));
    file_.table.pools = {std::move(accelerators), std::move(cpus)};
    file_.table.in_seconds = false;
  }

  void read_own(const JsonValue& root) {
    if (const JsonValue format = root.at("costs"); format.as_size() > kCostFormat) {
      format.refuse("is format {}, newer than this Sluice reads ({}); upgrade Sluice", format.as_size(),
                    kCostFormat);
    }
    for (const JsonValue& node : read_list(root.at("nodes"), kMostCostNodes)) {
      add_node(node, "weight_bytes", "group").op = text_or(node, "op", "");
    }
    for (const JsonValue& tensor : root.at("tensors").items()) {
      const auto fused = tensor.find("fused");
      CostGraph::Value value{text_or(tensor, "name", ""),
                             node_at(tensor.at("from")),
                             {},
                             tensor.at("bytes").as_double(),
                             fused && fused->as_bool()};
      for (const JsonValue& id : read_list(tensor.at("to"), kMostCostNodes)) add_consumer(value, id);
      graph().values.push_back(std::move(value));
    }
    for (const JsonValue& pool : read_list(root.at("devices"), kMostPools))
      file_.table.pools.push_back(read_pool(pool));
    add_missing_batches();
  }

  // All stages run one batch size. Where a pool lacks one, its next smaller stands in.
  void add_missing_batches() {
    std::set<std::size_t> batches;
    for (const CostTable::Pool& pool : file_.table.pools) {
      for (const CostTable::Timing& timing : pool.timings) batches.insert(timing.batch);
    }
    for (CostTable::Pool& pool : file_.table.pools) {
      std::map<std::size_t, std::map<std::size_t, std::size_t>> given;  // by width and batch
      for (std::size_t i = 0; i < pool.timings.size(); ++i)
        given[pool.timings[i].width][pool.timings[i].batch] = i;
      if (given.size() * batches.size() > kMostTimings)
        fail("it has more than {} combinations of width and batch", kMostTimings);
      for (const auto& [width, by_batch] : given) {
        for (const std::size_t batch : batches) {
          if (by_batch.contains(batch) || batch < by_batch.begin()->first) continue;
          pool.timings.push_back(
              {width, batch, pool.timings[std::prev(by_batch.lower_bound(batch))->second].times});
        }
      }
    }
  }

  CostTable::Pool read_pool(const JsonValue& value) {
    CostTable::Pool pool{.kind = lower_case(value.at("kind").text()),
                         .memory = amount_or(value, "memory_bytes", kUnlimited),
                         .time_per_byte = amount_or(value, "seconds_per_byte", 0),
                         .time_per_transfer = amount_or(value, "seconds_per_transfer", 0)};
    if (pool.kind.empty() ||
        pool.kind.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-") != std::string::npos) {
      value.at("kind").refuse("must be a word, such as cpu or cuda");
    }
    for (const JsonValue& id : read_list(value.at("ids"), kMostDevicesInPool)) {
      pool.ids.push_back(static_cast<int>(read_count(id, 0, kMostDevicesInPool - 1)));
      if (!devices_.emplace(pool.kind, pool.ids.back()).second)
        id.refuse("repeats {}:{}", pool.kind, pool.ids.back());
    }
    for (const JsonValue& timing : read_list(value.at("timings"), kMostTimings))
      pool.timings.push_back(read_timing(timing));
    return pool;
  }

  CostTable::Timing read_timing(const JsonValue& value) {
    CostTable::Timing timing;
    if (const auto width = value.find("width")) timing.width = read_count(*width, 1, kMostDevicesInPool);
    if (const auto batch = value.find("batch")) timing.batch = read_count(*batch, 1, kLargestBatch);
    for (const JsonValue& time : value.at("seconds").items())
      timing.times.push_back(time.is_null() ? kUnlimited : time.as_double());
    if (timing.times.size() != graph().nodes.size()) {
      value.at("seconds").refuse("has {}, but there are {}", count_of(timing.times.size(), "time"),
                                 count_of(graph().nodes.size(), "node"));
    }
    return timing;
  }

  CostFile file_;
  std::map<std::int64_t, std::size_t> index_of_;
  std::set<std::pair<std::string, int>> devices_;
};

// JSON has no infinity, and null takes its place.
Json pool_json(const CostTable::Pool& pool) {
  Json json{{"kind", pool.kind},
            {"ids", pool.ids},
            {"memory_bytes", pool.memory},
            {"seconds_per_byte", pool.time_per_byte},
            {"seconds_per_transfer", pool.time_per_transfer}};
  for (const auto& [width, batch, times] : pool.timings) {
    json["timings"].push_back({{"width", width}, {"batch", batch}, {"seconds", times}});
  }
  return json;
}

}  // namespace

CostFile parse_cost_file(std::string_view text) {
  return CostReader().read(JsonValue::parse(text));
}

std::string format_cost_file(const CostTable& table) {
  Json json{{"costs", kCostFormat}, {"nodes", Json::array()}, {"tensors", Json::array()}};
  for (const auto& [name, op, weight_bytes, group, layer] : table.graph.nodes) {
    Json node{{"id", json["nodes"].size()}, {"name", name}, {"op", op}, {"weight_bytes", weight_bytes}};
    if (group) node["group"] = *group;
    json["nodes"].push_back(std::move(node));
  }
  for (const auto& [name, producer, consumers, bytes, fused] : table.graph.values) {
    json["tensors"].push_back(
        {{"name", name}, {"from", producer}, {"to", consumers}, {"bytes", bytes}, {"fused", fused}});
  }
  for (const CostTable::Pool& pool : table.pools) json["devices"].push_back(pool_json(pool));
  return dump(json, 1) + "\n";
}

}  // namespace sluice

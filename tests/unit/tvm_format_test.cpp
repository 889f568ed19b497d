#include <set>

#include "formats/tvm/blob.h"
#include "formats/tvm/storage_plan.h"
#include "tests/unit/mutate.h"
#include "tests/unit/support.h"

namespace sluice::tvm {
namespace {

using test::fails_with;

Graph random_tvm_graph(std::mt19937& random) {
  Graph graph;
  const auto new_entry = [&] {
    return Entry{element_type_of(DataType::kInt8), {static_cast<std::int64_t>(random() % 300)}};
  };
  const auto any_entry = [&] {
    return graph.entries.size() - 1 - (random() % std::min<std::size_t>(graph.entries.size(), 8));
  };
  for (std::size_t count = 2 + (random() % 40); graph.nodes.size() < count;) {
    const std::string name = std::to_string(graph.nodes.size());
    if (graph.nodes.empty() || random() % 6 == 0) {
      graph.add({.name = name}, {new_entry()});
    } else if (const std::size_t input = any_entry(); random() % 3 == 0) {
      graph.add({name, "__nop", {input}}, {graph.entries[input]});
    } else {
      std::vector<Entry> outputs(1 + (random() % 2));
      std::ranges::generate(outputs, new_entry);
      graph.add({name, "kernel", {input, any_entry()}}, outputs);
    }
  }
  for (std::size_t heads = 1 + (random() % 3); heads > 0; --heads)
    graph.heads.push_back(random() % graph.entries.size());
  return graph;
}

// Plays a run, in which each buffer remembers the entry that was written to it last.
void expect_nothing_is_overwritten(const Graph& graph, const StoragePlan& plan) {
  std::vector<std::size_t> shows(graph.entries.size());  // the entry behind a view
  std::vector<std::size_t> holds(plan.buffers.size(), graph.entries.size());
  const auto intact = [&](std::size_t entry) { return holds[plan.buffer_of[entry]] == shows[entry]; };
  for (const Node& node : graph.nodes) {  // arguments are all in place before the run
    if (node.is_argument()) holds[plan.buffer_of[node.outputs[0]]] = node.outputs[0];
  }
  for (const Node& node : graph.nodes) {
    for (const std::size_t entry : node.outputs) {
      shows[entry] = node.is_view() ? shows[node.inputs[0]] : entry;
      if (node.is_kernel()) holds[plan.buffer_of[entry]] = entry;
      ASSERT_GE(plan.buffers[plan.buffer_of[entry]].bytes, graph.entries[entry].bytes());
    }
    ASSERT_TRUE(std::ranges::all_of(node.inputs, intact) && std::ranges::all_of(node.outputs, intact))
        << node.name;
  }
  for (const std::size_t head : graph.heads) {
    ASSERT_TRUE(intact(head));
    ASSERT_NE(plan.buffers[plan.buffer_of[head]].use, StoragePlan::Use::kScratch);
  }
  for (const Node& node : graph.nodes) ASSERT_TRUE(!node.is_argument() || intact(node.outputs[0]));
}

TEST(TvmStorage, RandomGraphsKeepEveryValueUntilItsLastReader) {
  for (unsigned seed = 0; seed < 500; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const Graph graph = random_tvm_graph(random);
    const StoragePlan plan = plan_storage(graph);
    expect_nothing_is_overwritten(graph, plan);
    EXPECT_EQ(std::set(plan.buffer_of.begin(), plan.buffer_of.end()).size(), plan.buffers.size());
  }
}

TEST(TvmStorage, AChainNeedsTwoScratchBuffers) {
  const Entry entry{element_type_of(DataType::kFloat32), {100}};
  Graph graph;
  graph.add({.name = "x"}, {entry});
  for (std::size_t i = 0; i < 50; ++i) graph.add({"f", "f", {i}}, {entry});
  graph.heads = {50};
  EXPECT_EQ(
      std::ranges::count(plan_storage(graph).buffers, StoragePlan::Use::kScratch, &StoragePlan::Buffer::use),
      2);
}

TEST(TvmGraph, ReadsWhatItWritesAndSurvivesDamage) {
  int refused = 0;
  for (unsigned seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    const std::string text = format_graph(random_tvm_graph(random));
    EXPECT_EQ(format_graph(parse_graph(text)), text);
    try {
      const Graph damaged = parse_graph(test::mutate(text, random));
      expect_nothing_is_overwritten(damaged, plan_storage(damaged));
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 0);
}

TEST(TvmParams, EveryTruncationIsRefused) {
  std::string file;
  write_params(
      {{"a", parse_element_type("int16"), {3}, "abcdef"}, {"b", parse_element_type("bool"), {}, "\1"}},
      [&](std::string_view piece) { file += piece; });
  EXPECT_EQ(parse_params(file).at(0).data, "abcdef");
  for (std::size_t size = sizeof(std::uint64_t); size < file.size(); ++size) {
    EXPECT_THAT([&] { parse_params(file.substr(0, size)); }, fails_with("truncated"));
  }
}

TEST(TvmBlob, NamesAModuleThatItCannotSkip) {
  const auto sized = [](const std::string& text) { return std::string(bytes_of(text.size())) + text; };
  const auto blob_of = [&](const std::string& entry) {
    return sized(std::string(bytes_of(std::size_t{1})) + entry);
  };
  const std::string none(bytes_of(std::size_t{0}));
  const std::string one(bytes_of(std::size_t{1}));
  EXPECT_THAT([&] { parse_blob(blob_of(sized("tensorrt"))); }, fails_with("TVM's 'tensorrt' module"));
  EXPECT_THAT([&] { parse_blob(blob_of(sized("const_loader") + none + none + one + sized("dnnl_0"))); },
              fails_with("'dnnl_0' needs an external back end"));
  EXPECT_FALSE(parse_blob(blob_of(sized("metadata") + none + none + none + none)).graph_json);
}

}  // namespace
}  // namespace sluice::tvm

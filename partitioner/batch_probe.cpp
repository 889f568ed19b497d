#include "partitioner/batch_probe.h"

#include <algorithm>
#include <random>

#include "base/log.h"
#include "partitioner/compare.h"

namespace sluice {
namespace {

// Probes differ in row count and range, so that a value computed across a batch differs from a member's.
struct Probe {
  std::size_t rows;
  float least;
  float most;
};
constexpr std::array<Probe, 3> kProbes{{{1, 0, 1}, {2, 0.5F, 4}, {3, -0.5F, 0.25F}}};

// Integers take two values, which suits indices and masks. The first request has only the greater.
Tensor make_probe(const Tensor& like, const Probe& probe, int least_integer, std::mt19937& random) {
  Shape shape = like.shape();
  shape.front() = static_cast<std::int64_t>(probe.rows);
  Tensor tensor = Tensor::allocate(like.type(), shape);
  if (like.type() == DataType::kBytes) {
    for (std::string& text : tensor.elements<std::string>()) text = std::to_string(random() % 10);
    return tensor;
  }
  std::uniform_real_distribution<float> real(probe.least, probe.most);
  with_element_type(like.type(), [&]<typename Element>() {
    for (std::size_t i = 0; i < tensor.size(); ++i) {
      const bool greater = probe.rows == 1 || (probe.rows > 2 && (i == 0 || random() % 2 == 0));
      const auto integer = static_cast<float>(least_integer + (greater ? 1 : 0));
      tensor.elements<Element>()[i] = static_cast<Element>(is_floating(like.type()) ? real(random) : integer);
    }
  });
  return tensor;
}

struct Probing {
  std::vector<TensorList> requests;
  std::vector<TensorList> answers;
};

void run_alone(std::vector<TensorList> requests, Batcher& running, Probing& probing) {
  std::vector<TensorList> answers;
  for (const TensorList& request : requests) answers.push_back(running.run(request));
  std::ranges::move(requests, std::back_inserter(probing.requests));
  std::ranges::move(answers, std::back_inserter(probing.answers));
}

std::vector<TensorList> made_up_like(const TensorList& sample, int least_integer) {
  std::mt19937 random(1);
  std::vector<TensorList> requests;
  for (const Probe& probe : kProbes) {
    TensorList& request = requests.emplace_back();
    for (const Tensor& like : sample)
      request.push_back(like.present() ? make_probe(like, probe, least_integer, random) : like);
  }
  return requests;
}

// The sample's first row, and then the whole of it or its first few rows.
std::vector<TensorList> parts_of(const TensorList& sample) {
  constexpr std::size_t kMostRows = 4;
  const auto first = [&](std::size_t rows) {
    return split_rows(sample, std::array{rows, rows_of(sample) - rows}).value().front();
  };
  return {first(1), first(std::min(kMostRows, rows_of(sample)))};
}

// Returns the answers, in the order of the probing's requests.
std::vector<TensorList> run_joined(const Probing& probing, bool backwards, Batcher& running) {
  std::vector<const TensorList*> members;
  for (const TensorList& request : probing.requests) members.push_back(&request);
  if (backwards) std::ranges::reverse(members);
  std::vector<std::size_t> rows;
  for (const TensorList* member : members) rows.push_back(rows_of(*member));
  auto answers = split_rows(running.run(join_rows(members)), rows);
  if (!answers) fail("its outputs do not have a row for each row of its inputs");
  if (backwards) std::ranges::reverse(*answers);
  return *answers;
}

}  // namespace

void probe_rows(const Signature& signature, const TensorList& sample, Batcher& running) {
  if (rows_of(sample) == 0) fail("its inputs do not share their first dimension");
  Probing probing;
  with_context("it does not run on the sample's first rows",
               [&] { run_alone(parts_of(sample), running, probing); });
  for (const int least_integer : {0, 1}) {  // a zero may be a divisor or a length
    try {
      run_alone(made_up_like(sample, least_integer), running, probing);
      break;
    } catch (const Error& error) {
      log::debug("it does not run on made-up rows: {}", error.what());
    }
  }
  for (const bool backwards : {false, true}) {
    const std::vector<TensorList> joined = run_joined(probing, backwards, running);
    for (std::size_t member = 0; member < joined.size(); ++member) {
      for (std::size_t i = 0; i < signature.outputs.size(); ++i) {
        try {
          compare_values({signature.outputs[i].name, probing.answers[member][i]}, joined[member][i]);
        } catch (const Error& error) {
          throw RowsDiffer(error.code(), fmt::format("its rows are not independent: {}", error.what()));
        }
      }
    }
  }
}

}  // namespace sluice

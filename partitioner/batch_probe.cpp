#include "partitioner/batch_probe.h"

#include <algorithm>
#include <random>

#include "base/text.h"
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

void require_row_axis(const std::vector<TensorSpec>& specs, std::string_view kind) {
  for (const TensorSpec& spec : specs) {
    if (spec.optional || (spec.dims && !spec.dims->empty() && spec.dims->front().dynamic())) continue;
    fail("{} {} is {}, without a dynamic first dimension", kind, quote(spec.name), describe(spec));
  }
}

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

Probing run_alone(const TensorList& sample, int least_integer, Batcher& running) {
  std::mt19937 random(1);
  Probing probing;
  for (const Probe& probe : kProbes) {
    TensorList& request = probing.requests.emplace_back();
    for (const Tensor& like : sample)
      request.push_back(like.present() ? make_probe(like, probe, least_integer, random) : like);
    probing.answers.push_back(running.run(request));
  }
  return probing;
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

void require_independent_rows(const Signature& signature, const TensorList& sample, Batcher& running) {
  require_row_axis(signature.inputs, "input");
  require_row_axis(signature.outputs, "output");
  if (std::ranges::any_of(signature.inputs, &TensorSpec::optional))
    fail("it has inputs with defaults, which have no rows");
  if (rows_of(sample) == 0) fail("its inputs do not share their first dimension");
  Probing probing;
  try {
    probing = run_alone(sample, 0, running);
  } catch (const Error&) {  // a zero may be a divisor or a length
    probing = with_context("it does not run on made-up rows", [&] { return run_alone(sample, 1, running); });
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

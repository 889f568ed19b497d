#include "partitioner/tuning/race.h"

#include "base/log.h"
#include "partitioner/compare.h"
#include "sites/local/launch.h"

namespace sluice {
namespace {

// The same values are as valid in another order, for most models.
std::vector<Tensor> reversed(std::vector<Tensor> tensors) {
  for (Tensor& tensor : tensors) {
    if (!tensor.present() || !is_numeric(tensor.type())) continue;
    tensor = copy_of(tensor);
    with_element_type(tensor.type(),
                      [&]<typename Element>() { std::ranges::reverse(tensor.elements<Element>()); });
  }
  return tensors;
}

Trial median_of(std::vector<Trial> trials) {
  std::ranges::sort(trials, {}, &Trial::rate);
  return trials[trials.size() / 2];
}

}  // namespace

Contender::Contender(Pipeline given)
    : pipeline(std::move(given)), running(launch(pipeline, kLoadQueueLimit)) {}

// Unlike requests are in flight together, which shows a stale buffer or a missed wait.
double require_same_answers(Contender& holder, Contender& challenger, const std::vector<Tensor>& inputs) {
  std::vector<std::pair<std::vector<Tensor>, std::vector<Tensor>>> cases{
      {inputs, holder.running->run(inputs)}};
  if (Answer other = holder.running->submit(reversed(inputs)).get(); !other.error)
    cases.emplace_back(reversed(inputs), std::vector(other.outputs.begin(), other.outputs.end()));
  std::vector<std::future<Answer>> answers;
  const std::size_t count = challenger.running->runner().traits().full_load;
  while (answers.size() < std::max(count, cases.size()))
    answers.push_back(challenger.running->submit(cases[answers.size() % cases.size()].first));
  double largest = 0;
  for (std::size_t i = 0; i < answers.size(); ++i) {
    const Answer answer = answers[i].get();
    if (answer.error) throw Error(*answer.error);
    for (std::size_t output = 0; output < answer.outputs.size(); ++output) {
      const NamedTensor expected{holder.pipeline.signature.outputs[output].name,
                                 cases[i % cases.size()].second[output]};
      largest = std::max(largest, compare_values(expected, answer.outputs[output]));
    }
  }
  return largest;
}

// Other work on the machine only ever slows a round. So a win needs the gain between the best rounds as well
// as in the median one, and at most two rounds lost.
std::optional<double> race(Contender& holder, Contender& challenger, Load load, double least_gain) {
  constexpr std::size_t kLeastPairs = 2;
  constexpr std::size_t kMostPairs = 7;
  constexpr double kBeyondDoubt = 1.15;
  std::vector<Trial> held;
  std::vector<Trial> challenged;
  std::vector<double> gains;
  const auto is_lost = [&] {
    return gains.back() < 1 || std::ranges::count_if(gains, [](double gain) { return gain < 1; }) > 2;
  };
  const auto gain = [&] {
    return std::min(gains[(gains.size() - 1) / 2], std::ranges::max(challenged, {}, &Trial::rate).rate /
                                                       std::ranges::max(held, {}, &Trial::rate).rate);
  };
  while (gains.size() < kMostPairs) {
    if (gains.size() % 2 == 0) held.push_back(time_under_load(*holder.running, load));
    challenged.push_back(time_under_load(*challenger.running, load));
    if (gains.size() % 2 == 1) held.push_back(time_under_load(*holder.running, load));
    load.is_warm = true;
    gains.push_back(challenged.back().rate / held.back().rate);
    std::ranges::sort(gains);
    if (gains.size() >= kLeastPairs && (is_lost() || (gains.size() > kLeastPairs && gain() > kBeyondDoubt)))
      break;
  }
  log::debug("its rate was {::.3f} times the other's", gains);
  holder.trial = median_of(held);
  challenger.trial = median_of(challenged);
  return !is_lost() && gain() >= least_gain ? std::optional(gain()) : std::nullopt;
}

}  // namespace sluice

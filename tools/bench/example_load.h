#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <span>
#include <stdexcept>

// The load on the three-stage example: each request is another, and each answer is checked.
namespace bench {

inline constexpr std::size_t kInFlight = 16;

using Matrix = std::array<float, 9>;

// Small whole numbers, so that the answers are exact.
inline Matrix example_input(std::size_t request, std::size_t input) {
  Matrix values{};
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = static_cast<float>((request >> input) % 4096 + i);
  return values;
}

inline void check_answer(std::size_t request, std::span<const float> answer) {
  Matrix wanted{};
  std::ranges::transform(example_input(request, 0), example_input(request, 1), wanted.begin(),
                         [](float x, float y) { return ((x + 1 + 2 + y + 3) * 3) + (x - 2); });
  if (!std::ranges::equal(answer, wanted)) throw std::runtime_error("a wrong answer");
}

// Calls `send` and `receive` with each request's number, in order. Returns the requests a second.
template <typename Send, typename Receive>
double example_rate(double seconds, const Send& send, const Receive& receive) {
  using Clock = std::chrono::steady_clock;
  constexpr std::size_t kBetweenLooksAtTheClock = 1024;
  std::size_t answered = 0;
  const auto keep_up_for = [&](double limit) {
    const std::size_t first = answered;
    const Clock::time_point begin = Clock::now();
    std::chrono::duration<double> elapsed{};
    for (; elapsed.count() < limit; elapsed = Clock::now() - begin) {
      for (std::size_t i = 0; i < kBetweenLooksAtTheClock; ++i, ++answered) {
        receive(answered);
        send(answered + kInFlight);
      }
    }
    return static_cast<double>(answered - first) / elapsed.count();
  };
  for (std::size_t request = 0; request < kInFlight; ++request) send(request);
  keep_up_for(seconds / 4);
  const double rate = keep_up_for(seconds);
  for (std::size_t i = 0; i < kInFlight; ++i) receive(answered + i);
  return rate;
}

}  // namespace bench

#pragma once

#include <algorithm>
#include <deque>
#include <random>

#include "gpu/links.h"
#include "tests/transport/kernels.h"

namespace sluice::gpu::test {

// Host, stage, stage, stage, host, in which the last stage also reads the first. Nothing waits until a
// request is collected, and every handle is dropped at once, so only the buffers' events keep the answers
// right.
class Chain {
 public:
  struct Request {
    Words input;
    std::shared_ptr<void> answer;
    std::deque<GpuRun> gpu_runs;
  };

  // The middle stage is on `far`. Without a kind of link, `far` must be `near`.
  Chain(const std::shared_ptr<Gpu>& near, const std::shared_ptr<Gpu>& far, std::optional<LinkKind> kind,
        std::chrono::milliseconds timeout = std::chrono::seconds(60))
      : first_(near, 3), middle_(far, 5), last_(near, 7) {
    if (!kind) return;
    there_ = open_link(near, far, kind, timeout).link;
    back_ = open_link(far, near, kind, timeout).link;
  }

  void start(Request& request, std::uint32_t count) {
    std::generate_n(std::back_inserter(request.input), count, std::ref(random_));
    const std::size_t bytes = count * sizeof count;
    const auto pass = [&](GpuRun& gpu_run, const std::unique_ptr<Link>& link, const BufferPtr& buffer) {
      return link ? gpu_run.fetch(*link, buffer, bytes) : buffer;
    };
    GpuRun& one = request.gpu_runs.emplace_back(first_.streams());
    BufferPtr value = one.upload(request.input.data(), bytes);
    const BufferPtr skip = first_.compute(one, value, value, count);
    GpuRun& two = request.gpu_runs.emplace_back(middle_.streams());
    value = pass(two, there_, skip);
    value = middle_.compute(two, value, value, count);
    GpuRun& three = request.gpu_runs.emplace_back(last_.streams());
    value = last_.compute(three, pass(three, back_, value), skip, count);
    request.answer = three.download(value, bytes);
  }

  // Waits for the request, and returns whether its answer is right.
  bool collect(Request& request) const {
    for (GpuRun& gpu_run : request.gpu_runs) gpu_run.wait();
    const Words skip = first_.expected(request.input, request.input);
    const Words expected = last_.expected(middle_.expected(skip, skip), skip);
    return std::equal(expected.begin(), expected.end(),
                      static_cast<const std::uint32_t*>(request.answer.get()));
  }

  // Sends requests of changing sizes, some empty, with several under way. Returns how many were right.
  int stream(int requests) {
    int right = 0;
    std::deque<Request> open;
    for (int i = 0; i < requests || !open.empty(); ++i) {
      if (i < requests)
        start(open.emplace_back(),
              i % 17 == 16 ? 0 : static_cast<std::uint32_t>((100U << (random_() % 3)) + (random_() % 20)));
      if (i < requests && open.size() < 6) continue;
      right += collect(open.front()) ? 1 : 0;
      open.pop_front();
    }
    return right;
  }

 private:
  MixStage first_;
  MixStage middle_;
  MixStage last_;
  std::unique_ptr<Link> there_;
  std::unique_ptr<Link> back_;
  std::minstd_rand random_{1};
};

// Why there are not so many devices, or nothing if there are.
inline std::string lack_of(Api api, int count) {
  try {
    info_of(api, count - 1);
    return "";
  } catch (const std::runtime_error& error) {
    return "needs " + name_of(api) + ":" + std::to_string(count - 1) + ": " + error.what();
  }
}

}  // namespace sluice::gpu::test

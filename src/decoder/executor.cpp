#include "decoder/executor.h"

#include <atomic>
#include <ranges>

#include "decoder/sampler.h"

namespace sluice {
namespace {

class DecoderExecutor final : public Executor {
 public:
  DecoderExecutor(std::unique_ptr<Executor> model, DecoderWiring wiring, KvCache cache)
      : model_(std::move(model)), wiring_(std::move(wiring)), cache_(std::move(cache)) {}

  std::uint64_t working_bytes() const override { return model_->working_bytes() + cache_bytes_.load(); }

  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, const RunContext& context) override {
    for (const std::uint64_t ended : inputs[kLaneInput].elements<std::uint64_t>() | std::views::drop(1))
      cache_.drop(ended);
    const std::vector<StepRow> rows = decode_rows(inputs[kRowsInput]);
    if (!rows.empty()) step(rows, inputs, outputs, context);
    cache_bytes_.store(cache_.bytes());
  }

 private:
  using Kind = DecoderStage::Role::Kind;

  // Attention kernels trust their lengths, and a step may come from any caller that a host admits.
  void check(const std::vector<StepRow>& rows) const {
    const std::int64_t count = rows.front().count;
    for (const StepRow& row : rows) {
      if (row.count != count || count < 1 || (count > 1 && rows.size() > 1) || row.past < 0 ||
          std::max({row.past, count, row.expected}) > wiring_.context || row.past + count > wiring_.context)
        fail("a step must be one token of each row, or a chunk of one, within the context of {}",
             wiring_.context);
    }
  }

  Tensor mask_of(const std::vector<StepRow>& rows, DataType type) const {
    const std::int64_t width = std::ranges::max(rows, {}, &StepRow::past).past + rows.front().count;
    std::vector<std::int64_t> mask(rows.size() * width);
    for (auto start = mask.begin(); const StepRow& row : rows) {
      const std::int64_t length = row.past + row.count;
      std::fill_n(start + (wiring_.rows_start_at_zero ? 0 : width - length), length, 1);
      start += width;
    }
    return integers_of(type, {std::ssize(rows), width}, mask);
  }

  static Tensor positions_of(const std::vector<StepRow>& rows, DataType type) {
    std::vector<std::int64_t> positions;
    for (const StepRow& row : rows)
      std::ranges::copy(std::views::iota(row.past, row.past + row.count), std::back_inserter(positions));
    return integers_of(type, {std::ssize(rows), rows.front().count}, positions);
  }

  static Tensor next_tokens(const std::vector<StepRow>& rows, const Tensor& logits) {
    if (logits.shape().size() != 3 || logits.shape()[0] != std::ssize(rows) || logits.size() == 0)
      fail("the model gave logits of {} for {}", format_shape(logits.shape()), count_of(rows.size(), "row"));
    const std::size_t vocabulary = logits.shape()[2];
    Tensor tokens = Tensor::allocate(DataType::kInt64, {std::ssize(rows)});
    std::vector<float> widened;
    for (std::size_t row = 0; row < rows.size(); ++row) {
      const std::size_t start = ((row + 1) * logits.shape()[1] * vocabulary) - vocabulary;
      if (logits.type() != DataType::kFloat32) {
        with_element_type(logits.type(), [&]<typename Element>() {
          widened.clear();
          for (const Element logit : logits.elements<Element>().subspan(start, vocabulary))
            widened.push_back(static_cast<float>(to_double(logit)));
        });
      }
      tokens.elements<std::int64_t>()[row] =
          sample_token(widened.empty() ? logits.elements<float>().subspan(start, vocabulary) : widened,
                       rows[row].sampling, rows[row].past + rows[row].count);
    }
    return tokens;
  }

  void step(const std::vector<StepRow>& rows, std::span<const Tensor> inputs, std::span<Tensor> outputs,
            RunContext context) {
    check(rows);
    std::vector<Tensor> caches = cache_.lend(rows);
    std::vector<Tensor> fed;
    for (const auto [kind, index] : wiring_.inputs) {
      const DataType type = wiring_.input_types[fed.size()];
      if (kind == Kind::kPassed) fed.push_back(inputs[index]);
      if (kind == Kind::kCache) fed.push_back(std::move(caches[index]));
      if (kind == Kind::kMask) fed.push_back(mask_of(rows, type));
      if (kind == Kind::kPositions) fed.push_back(positions_of(rows, type));
    }
    context.max_bytes =
        std::max(context.max_bytes, context.max_bytes + (2 * cache_.bytes()));  // `max_state` bounds that
    std::vector<Tensor> results(wiring_.outputs.size());
    model_->run(fed, results, context);

    for (auto result = results.begin(); const auto [kind, index] : wiring_.outputs) {
      if (kind == Kind::kLogits) *result = next_tokens(rows, *result);
      (kind == Kind::kCache ? caches[index] : outputs[index]) = std::move(*result++);
    }
    cache_.keep(rows, std::move(caches));
  }

  const std::unique_ptr<Executor> model_;
  const DecoderWiring wiring_;
  KvCache cache_;
  std::atomic<std::uint64_t> cache_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Executor> make_decoder_executor(std::unique_ptr<Executor> model, DecoderWiring wiring,
                                                KvCache cache) {
  return std::make_unique<DecoderExecutor>(std::move(model), std::move(wiring), std::move(cache));
}

}  // namespace sluice

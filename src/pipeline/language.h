#pragma once

#include <array>
#include <map>
#include <optional>

#include "base/error.h"
#include "base/text.h"
#include "tensor/signature.h"

namespace sluice {

// The names that decoders give their tensors. Cutting keeps them.
inline constexpr std::string_view kTokensInput = "input_ids";
inline constexpr std::string_view kMaskInput = "attention_mask";
inline constexpr std::string_view kPositionsInput = "position_ids";
inline constexpr std::string_view kLogitsOutput = "logits";

// The output that continues a decoder's cache. Nothing if the input is no cache by its name.
inline std::optional<std::string> present_of(std::string_view input) {
  for (const std::string_view prefix : {"past_key_values", "past"}) {
    if (input.starts_with(prefix) && input.find_first_of("._", prefix.size()) == prefix.size())
      return "present" + std::string(input.substr(prefix.size()));
  }
  return std::nullopt;
}

inline constexpr std::array<std::string_view, 3> kTextFiles{"tokenizer.json", "tokenizer_config.json",
                                                            "chat_template.jinja"};

// What makes a pipeline a language model. Its states are then caches of [rows, heads, length, head size], and
// its logits are those of the last position.
struct Language {
  enum class Attention : std::uint8_t {
    kGroupQuery,    // each row's cache starts at 0, and may be updated in place
    kConcatenated,  // rows are padded on the left, and each run copies the cache
  };

  Attention attention = Attention::kConcatenated;
  bool batches = true;  // whether sequences of unlike lengths may share a run
  std::size_t context = 0;
  std::size_t vocabulary = 0;
  std::vector<std::int64_t> end_tokens;
  std::optional<std::size_t> cache_tokens;        // that fit the memory which it was cut for
  std::map<std::string, std::string> text_files;  // the contents of those of kTextFiles that it has

  bool has_tokenizer() const { return text_files.contains(std::string(kTextFiles.front())); }
};

inline constexpr std::array<std::string_view, 2> kAttentionNames{"group-query", "concatenated"};

// What one position of such a cache takes.
inline std::uint64_t token_bytes_of(const TensorSpec& cache) {
  const std::vector<Dim> dims = cache.dims.value_or(std::vector<Dim>());
  if (dims.size() != 4 || dims[1].dynamic() || dims[3].dynamic())
    fail("the cache {} is {}; its heads and their size must be fixed", quote(cache.name), describe(cache));
  return dims[1].size * dims[3].size * size_of(cache.type);
}

}  // namespace sluice

#include "source/language_model.h"

#include "base/files.h"
#include "base/json_value.h"
#include "engines/registry.h"
#include "formats/onnx/decoder.h"
#include "formats/onnx/stage.h"
#include "pipeline/resolve.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

void add_end_tokens(const JsonValue& section, Language& language) {
  const auto tokens = section.find("eos_token_id");
  if (!tokens) return;
  for (const JsonValue& token : tokens->is_list() ? tokens->items() : std::vector{*tokens}) {
    if (std::ranges::count(language.end_tokens, token.as_int()) == 0)
      language.end_tokens.push_back(token.as_int());
  }
}

void read_sizes(const JsonValue& section, Language& language) {
  for (const char* key :
       {"context_length", "max_position_embeddings", "n_positions", "max_seq_len", "seq_length"}) {
    if (const auto length = section.find(key); length && language.context == 0)
      language.context = length->as_size();
  }
  if (const auto size = section.find("vocab_size"); size && language.vocabulary == 0)
    language.vocabulary = size->as_size();
}

void read_configuration(const fs::path& folder, Snapshot& snapshot, Language& language) {
  for (const std::string_view name : {"genai_config.json", "config.json", "generation_config.json"}) {
    if (!fs::exists(folder / name)) continue;
    const std::string text = snapshot.take_text(folder / name);
    with_context((folder / name).string(), [&] {
      const JsonValue root = JsonValue::parse(text);
      const JsonValue section =
          name.starts_with("genai") ? root.at("model") : root.find("text_config").value_or(root);
      read_sizes(section, language);
      add_end_tokens(section, language);
    });
  }
  if (language.context < 2 || language.vocabulary == 0) {
    fail(
        "{} does not say how long the model's context or how large its vocabulary is; add "
        "max_position_embeddings and vocab_size to config.json",
        folder.string());
  }
}

}  // namespace

bool is_language_model(const fs::path& path) {
  return fs::is_directory(path) && fs::exists(path / "model.onnx") &&
         (fs::exists(path / "config.json") || fs::exists(path / "genai_config.json"));
}

Pipeline read_language_model(const fs::path& folder, const std::vector<fs::path>& operators,
                             Snapshot& snapshot) {
  const fs::path file = folder / "model.onnx";
  const ModelPtr written = load_model({.lib = file, .companions = operators}, snapshot);
  const OnnxDecoder decoder =
      with_context(file.string(), [&] { return read_decoder(written->as<OnnxStage>().model()); });
  Pipeline pipeline = single_stage(decoder.model, {.file = folder});
  with_context(file.string(), [&] { add_states(pipeline, decoder.cache); });

  Language& language = pipeline.language.emplace(Language{decoder.attention, decoder.batches});
  const std::vector<TensorSpec>& outputs = pipeline.signature.outputs;
  const TensorSpec& logits = outputs[index_of(outputs, kLogitsOutput).value_or(0)];
  language.vocabulary = std::max<std::int64_t>(0, logits.dims.value_or(std::vector<Dim>(1)).back().size);
  read_configuration(folder, snapshot, language);
  for (const std::string_view name : kTextFiles) {
    if (fs::exists(folder / name)) language.text_files[std::string(name)] = snapshot.take_text(folder / name);
  }
  return pipeline;
}

}  // namespace sluice

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "deployment/model_config.h"

namespace sluice::cli {

struct GenerationArguments {
  std::string prompt;
  std::string system;
  bool chat = false;
  bool token_ids = false;
  std::size_t max_tokens = 256;
  double temperature = 0;
  double top_p = 1;
  std::int64_t top_k = 0;
  std::optional<std::uint64_t> seed;
  std::vector<std::string> stops;
  std::size_t prompt_tokens = 128;  // of each sequence that `profile` makes up
};

// The command line, as typed. Each command reads the members that it has flags for.
struct Arguments {
  std::string source;
  std::string output;
  std::string format = "bundle";
  bool json = false;

  std::vector<std::string> devices;
  std::optional<std::size_t> stages;
  std::vector<std::string> cuts;
  std::vector<std::string> shapes;
  std::vector<std::string> inputs;
  std::vector<std::string> operators;
  std::vector<std::string> states;
  std::string link;
  std::string precision;
  std::string engine;
  bool flush_underflow = false;
  std::string tolerance;
  std::string samples;
  std::string site;
  std::string bandwidth;
  std::string delay;
  std::string remote_token_file;
  std::string remote_ca_file;
  bool plaintext_token = false;
  std::string remote_timeout;
  std::optional<std::size_t> remote_in_flight;
  std::string max_latency;
  std::optional<std::size_t> max_batch;
  bool no_replicas = false;
  bool contiguous = false;
  std::vector<std::string> memories;
  std::optional<std::size_t> max_sequences;
  std::optional<std::size_t> context;
  std::string plan_file;
  bool offline = false;
  double budget = 15;

  bool list_cuts = false;
  bool list_kernels = false;
  GenerationArguments generation;

  std::string input_dir;
  std::string dump_dir;

  double seconds = 3;
  std::size_t concurrency = 0;
  std::optional<double> rate;
  bool list_operators = false;
  bool sweep = false;
  bool compare = false;
  std::string trace_file;
  std::string html_file;
  std::string costs_file;

  std::string config;
  bool empty = false;
  std::string http;
  std::string grpc;
  std::string control;
  std::string tokens_file;
  std::string tls_certificate;
  std::string tls_key;
  std::string name;
  std::string stage;
  std::string image;
  std::string base_image;
  std::optional<std::size_t> queue;
  std::vector<std::string> ranges;

  std::string url = "http://127.0.0.1:8000";
  std::string token_file;
  std::string ca_file;
  bool watch = false;
};

// Calls `parse`, and makes what it throws a usage error about `flag`.
template <typename Parse>
auto parse_flag(std::string_view flag, const Parse& parse) {
  try {
    return parse();
  } catch (const Error& error) {
    fail(ErrorCode::kUsage, "{}: {}", flag, error.what());
  }
}

// Sets `setting` if the flag was given, which is when `text` is not empty.
template <typename Setting, typename Parse>
void read_flag(std::string_view flag, const std::string& text, Setting& setting, const Parse& parse) {
  if (!text.empty()) setting = parse_flag(flag, [&] { return parse(text); });
}

// Reads the files that the flags for remote stages name.
SourceOptions source_options(const Arguments& arguments);

// The name is that of --name or --stage, or else the source's file without its extension, or a bundle's
// folder.
std::string model_name(const Arguments& arguments);

// Reads the files that --input names.
PartitionOptions partition_options(const Arguments& arguments);

// The settings for a command that runs the source itself, one request at a time and without a warm-up.
ModelConfig model_config(const Arguments& arguments);

}  // namespace sluice::cli

#include <CLI/CLI.hpp>
#include <cstdio>
#include <map>

#include "base/environment.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/self_description.h"
#include "daemon/signals.h"
#include "deployment/worker_main.h"
#include "gpu/cuda/environment.h"
#include "platform/division_guard.h"
#include "protocol/grpc_support.h"
#include "sites/worker/process.h"

namespace sluice::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", "sluice " SLUICE_VERSION);
    app_.get_formatter()->enable_footer_formatting(false);
    app_.footer(
        "SOURCE is an .onnx or .ort file, a TVM module (a library, a wasm32 build, a tar, or a folder\n"
        "with one, a .json and params), a language model's folder, a pipeline file, a bundle, or a TVM\n"
        "pipeline's export folder. `-` reads a pipeline file from the standard input.\n"
        "Results go to stdout and progress to stderr. Exit codes: 0 done, 1 failure, 2 wrong usage.\n"
        "`sluice COMMAND --help` describes a command.");
    app_.add_flag("--man-page", wants_manual_, "Print the manual page");
    app_.add_flag("--bash-completion", wants_completion_, "Print the completion script for bash");
    app_.require_subcommand(0, 1);
    add("devices", "List the cores, caches, NUMA nodes, limits, GPUs and engines of this process",
        devices_command, "devices --json");
    add_inspect();
    add_bundle_writer(add("partition",
                          "Measure a model, cut it, check the stages against it, and write a bundle",
                          partition_command, "partition model.onnx --stages 2 --shape ids=1x128 -o bundle"));
    add_bundle_writer(add("export", "Write a model or a pipeline as a bundle, cutting only if asked to",
                          export_command, "export pipeline.yaml -o bundle"));
    add_import();
    add_plan();
    add_run();
    add_generate();
    add_profile();
    add_serve();
    add_daemon_client(
        add("status", "Show a running daemon's models, stages and rates", status_command, "status --watch"))
        .add_flag("--watch", arguments_.watch, "Show them again each second");
    add_daemon_client(add("reload", "Make a running daemon read its file again, and report the outcome",
                          reload_command, "reload unix:/run/sluice/control"));
    add_params();
    add_remote_options(add("check", "Validate a daemon or pipeline file, and load all that it names",
                           check_command, "check sluice.yaml"))
        .add_option("FILE", arguments_.source, "A daemon file, or any SOURCE")
        ->required();
  }

  int run(int argc, char** argv) {
    if (argc > 1 && *argv[1] != '-' && !commands_.contains(argv[1])) {
      std::vector<std::string> names;
      for (const auto& [name, command] : commands_) names.push_back(name);
      fail(ErrorCode::kUsage, "unknown command {}; {}", quote(argv[1]), suggest(argv[1], names));
    }
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : kWrongUsage;
    }
    if (wants_manual_ || wants_completion_) {
      fmt::print("{}", wants_manual_ ? manual_page(app_) : bash_completion(app_));
      return 0;
    }
    if (app_.get_subcommands().empty()) {
      fmt::print(stderr, "{}", app_.help());
      return kWrongUsage;
    }
    if (verbose_) log::set_level(log::Level::kDebug);
    if (quiet_) log::set_level(log::Level::kWarning);
    commands_.at(app_.get_subcommands().front()->get_name())(arguments_);
    if (std::fflush(stdout) != 0) fail("cannot write the result to stdout");
    return 0;
  }

 private:
  using Command = void (*)(const Arguments&);

  CLI::App& add(const std::string& name, const std::string& summary, Command command,
                const std::string& example) {
    commands_[name] = command;
    CLI::App& app = *app_.add_subcommand(name, summary);
    app.footer("Example: sluice " + example);
    app.add_flag("--json", arguments_.json, "Print the result as one JSON document");
    app.add_flag("-q,--quiet", quiet_, "Log warnings and errors only");
    app.add_flag("-v,--verbose", verbose_, "Log details, the engine's included");
    return app;
  }

  // `type` stands for the value in the help, such as "FILE".
  static CLI::Option* add_value(CLI::App& app, const char* flag, auto& value, const char* type,
                                const char* help) {
    // An empty value is most likely a script's unset variable, and must not pass for none.
    const auto filled = [](const std::string& text) { return text.empty() ? "its value is empty" : ""; };
    return app.add_option(flag, value, help)->option_text(type)->check(filled);
  }

  static CLI::Option* add_planning(CLI::App& app, const char* flag, auto& value, const char* type,
                                   const char* help) {
    return add_value(app, flag, value, type, help)->group("PLANNING");
  }

  // Not bound to the vector, which would make CLI11 read "[a,b]" as a list.
  static void add_repeated(CLI::App& app, const char* flag, std::vector<std::string>& values,
                           const char* type, const char* help) {
    const auto append = [&values](const std::string& value) { values.push_back(value); };
    app.add_option_function<std::string>(flag, append, help)
        ->trigger_on_parse()
        ->option_text(type)
        ->group("PLANNING");
  }

  void add_limits(CLI::App& app) {
    add_planning(app, "--stages", arguments_.stages, "N",
                 "Cut into exactly N stages; more stages than devices share them")
        ->check(CLI::Range(1, 4096));
    add_planning(app, "--max-latency", arguments_.max_latency, "TIME",
                 "The best throughput within this latency, such as 20ms");
    add_planning(app, "--max-batch", arguments_.max_batch, "N", "Choose a batch size of up to N")
        ->check(CLI::Range(std::size_t{1}, kLargestPlannedBatch));
    add_repeated(app, "--memory", arguments_.memories, "[DEVICE=]SIZE",
                 "The room on each device, or on one or one kind, for weights, state and working memory");
    app.add_flag("--no-replicas", arguments_.no_replicas, "Run each node on one device only")
        ->group("PLANNING");
    app.add_flag("--contiguous", arguments_.contiguous, "Give no device several separate stages")
        ->group("PLANNING");
  }

  CLI::Option* add_plaintext_token(CLI::App& app) {
    return app.add_flag("--plaintext-token", arguments_.plaintext_token,
                        "Send the token to other hosts even without TLS");
  }

  CLI::App& add_remote_options(CLI::App& app) {
    const auto add_one = [&](const char* flag, auto& value, const char* type, const char* help) {
      return add_value(app, flag, value, type, help)->group("REMOTE STAGES");
    };
    add_one("--remote-token-file", arguments_.remote_token_file, "FILE",
            "The token to send them (default: $SLUICE_REMOTE_TOKEN)");
    add_plaintext_token(app)->group("REMOTE STAGES");
    add_one("--remote-ca-file", arguments_.remote_ca_file, "FILE",
            "The certificates to trust for grpcs (default: the system's)");
    add_one("--remote-timeout", arguments_.remote_timeout, "TIME",
            "A host that is silent for this long is lost (default: 3s)");
    add_one("--remote-in-flight", arguments_.remote_in_flight, "N",
            "Requests under way to each address (default: 8)")
        ->check(CLI::Range(std::size_t{1}, RemoteOptions::kMostInFlight));
    return app;
  }

  CLI::Option* add_source(CLI::App& app) {
    add_remote_options(app);
    add_repeated(app, "--device", arguments_.devices, "DEVICE",
                 "cpu, cpu:0, cpu:0-3,8, cuda:0, opencl:0, openvino:GPU or grpc://HOST:PORT; repeat for more "
                 "(default: all)");
    add_planning(app, "--link", arguments_.link, "KIND",
                 "Between CUDA devices: auto (the default), peer or nccl");
    add_planning(app, "--precision", arguments_.precision, "NAME",
                 "fp32 (the default: the model as written), bf16, fp16 or tf32");
    add_planning(app, "--engine", arguments_.engine, "NAME",
                 "onnxruntime or openvino (default: whichever measures faster)");
    app.add_flag("--flush-underflow", arguments_.flush_underflow,
                 "Take numbers below the normal range as zero")
        ->group("PLANNING");
    CLI::Option* samples = add_planning(app, "--samples", arguments_.samples, "DIR",
                                        "Real requests, one .npz file each; four are enough");
    add_planning(app, "--tolerance", arguments_.tolerance, "X",
                 "Lower the precision while every output stays within X of its largest value")
        ->needs(samples);
    add_planning(app, "--site", arguments_.site, "NAME",
                 "auto (the default), or worker to keep even a tiny pipeline from running inline");
    add_limits(app);
    add_repeated(app, "--cut", arguments_.cuts, "TENSOR", "Cut after this tensor; repeat for more");
    add_repeated(app, "--operators", arguments_.operators, "FILE",
                 "A library of custom ONNX operators; repeat for more");
    add_repeated(app, "--state", arguments_.states, "INPUT=OUTPUT",
                 "That input is this output of the sequence's previous request");
    add_planning(app, "--max-sequences", arguments_.max_sequences, "N",
                 "The sequences that may be open, and whose state --memory counts (default there: 1)")
        ->check(CLI::Range(1, 1 << 20));
    add_planning(app, "--context", arguments_.context, "N", "The length that a growing state may reach")
        ->check(CLI::Range(1, 1 << 24));
    add_repeated(app, "--shape", arguments_.shapes, "NAME=1x3x224x224",
                 "An input's typical shape, to measure with; or that of an AOT archive's input or output");
    add_repeated(app, "--input", arguments_.inputs, "NAME=FILE.npy",
                 "An input's data; FILE.npz gives several");
    return app
        .add_option("SOURCE", arguments_.source,
                    "An .onnx file, a language model, a TVM module or pipeline, a pipeline file or a bundle")
        ->required();
  }

  void add_inspect() {
    CLI::App& app = add("inspect", "Show inputs, outputs, weights, stages and bindings", inspect_command,
                        "inspect model.onnx --cuts");
    add_source(app);
    app.add_flag("--cuts", arguments_.list_cuts, "Measure the model and list good tensors for --cut");
    app.add_flag("--kernels", arguments_.list_kernels, "Count the kernels that each stage runs on this CPU");
  }

  void add_bundle_writer(CLI::App& app) {
    add_source(app);
    add_value(app, "-o,--output", arguments_.output, "DIR REQUIRED",
              "The bundle's folder: new, empty, or a bundle to replace")
        ->required();
    add_value(app, "--format", arguments_.format, "NAME",
              "bundle (the default), tvm for TVM's pipeline executor, or kubernetes")
        ->transform(CLI::IsMember({"bundle", "tvm", "kubernetes"}, CLI::ignore_case));
    add_value(app, "--name", arguments_.name, "NAME",
              "For kubernetes: the model's name (default: the source's file name)");
    add_value(app, "--image", arguments_.image, "REPOSITORY",
              "For kubernetes: the images' repository (default: that name)");
    add_value(app, "--base-image", arguments_.base_image, "IMAGE",
              "For kubernetes: the image with Sluice (default: sluice:" SLUICE_VERSION ")");
    add_planning(app, "--bandwidth", arguments_.bandwidth, "RATE",
                 "Of the link to each host (default: as measured, or 1Gbit/s)");
    add_planning(app, "--delay", arguments_.delay, "TIME",
                 "Of that link, one way (default: as measured, or 200us)");
    app.add_flag("--offline", arguments_.offline, "Do not ask the hosts for their speed, memory and link")
        ->group("PLANNING");
    add_planning(app, "--plan", arguments_.plan_file, "FILE",
                 "Cut and place as this output of `sluice plan --json` says")
        ->excludes("--stages", "--cut", "--memory", "--max-latency", "--max-batch", "--no-replicas",
                   "--contiguous", "--tolerance");
  }

  void add_import() {
    CLI::App& app = add("import", "Write a daemon file and pipeline files from a Triton model repository",
                        import_command, "import model_repository -o imported");
    app.add_option("REPOSITORY", arguments_.source, "A folder with one folder for each model")->required();
    add_value(app, "-o,--output", arguments_.output, "DIR REQUIRED", "A new or empty folder")->required();
  }

  void add_plan() {
    CLI::App& app = add("plan", "Plan from a table of costs alone, with no model or device at hand",
                        plan_command, "plan costs.json --device cpu:0-15 --max-latency 20ms");
    app.add_option("COSTS", arguments_.source, "A file from `profile --costs`, or a placement workload")
        ->required();
    add_repeated(app, "--device", arguments_.devices, "KIND:LIST",
                 "Such as cpu:0-15; repeat for more (default: the table's)");
    add_limits(app);
    add_value(app, "--budget", arguments_.budget, "S", "How long to search at most (default: 15)");
  }

  void add_run() {
    CLI::App& app = add("run", "Run one request, or stream a folder of them", run_command,
                        "run bundle --input image=cat.npy -o result.npz");
    add_source(app);
    CLI::Option* output = add_value(app, "-o,--output", arguments_.output, "PATH",
                                    "The .npz for the outputs; a folder with --input-dir");
    add_value(app, "--input-dir", arguments_.input_dir, "DIR", "A folder with one .npz file for each request")
        ->needs(output)
        ->excludes("--input");
    add_value(app, "--dump", arguments_.dump_dir, "DIR",
              "Save the tensors that enter each stage, as DIR/STAGE.npz")
        ->excludes("--input-dir");
  }

  void add_generate() {
    CLI::App& app = add("generate", "Continue a text, or answer a message, with a language model",
                        generate_command, "generate smollm2 --chat --prompt 'Why is the sky blue?'");
    add_source(app);
    GenerationArguments& given = arguments_.generation;
    add_value(app, "--prompt", given.prompt, "TEXT REQUIRED", "What to continue, or with --chat to answer")
        ->required();
    CLI::Option* chat = app.add_flag("--chat", given.chat, "Apply the model's chat template");
    add_value(app, "--system", given.system, "TEXT", "The chat's system message")->needs(chat);
    app.add_flag("--token-ids", given.token_ids, "The prompt is token ids, such as 1,2,3")->excludes(chat);
    add_value(app, "--max-tokens", given.max_tokens, "N", "The most new tokens (default: 256)")
        ->check(CLI::Range(1, 1 << 30));
    add_value(app, "--temperature", given.temperature, "T",
              "Sample at this temperature (default: 0, which is greedy)")
        ->check(CLI::Range(0.0, 100.0));
    add_value(app, "--top-k", given.top_k, "K", "Sample among the K likeliest tokens")
        ->check(CLI::NonNegativeNumber);
    add_value(app, "--top-p", given.top_p, "P", "Sample among the likeliest that have this share")
        ->check(CLI::Range(0.0, 1.0));
    add_value(app, "--seed", given.seed, "N", "Makes sampling repeatable");
    const auto add_stop = [&given](const std::string& text) { given.stops.push_back(text); };
    app.add_option_function<std::string>("--stop", add_stop, "End before this text; repeat for more")
        ->trigger_on_parse()
        ->option_text("TEXT");
  }

  void add_profile() {
    CLI::App& app = add("profile", "Measure the throughput and latency of each stage and of the whole",
                        profile_command, "profile bundle --seconds 10");
    add_source(app);
    add_value(app, "--seconds", arguments_.seconds, "S", "How long to measure, after a warm-up (default: 3)");
    add_value(app, "--concurrency", arguments_.concurrency, "N",
              "Requests in flight (default: two for each stage thread), or sequences (default: 16)")
        ->check(CLI::Range(1, 65536));
    add_value(app, "--rate", arguments_.rate, "R",
              "Send R requests a second at random moments, however many wait")
        ->excludes("--concurrency");
    add_value(app, "--prompt-tokens", arguments_.generation.prompt_tokens, "N",
              "For a language model: the length of each prompt (default: 128)")
        ->check(CLI::Range(1, 1 << 24));
    app.add_flag("--ops", arguments_.list_operators, "List the slowest operators");
    app.add_flag("--sweep", arguments_.sweep,
                 "Measure throughput against latency, over the requests in flight");
    app.add_flag("--compare", arguments_.compare, "Set the plan beside replicas and one wide stage");
    add_value(app, "--trace", arguments_.trace_file, "FILE", "Write a trace for Perfetto");
    add_value(app, "--html", arguments_.html_file, "FILE", "Write a report as one web page");
    add_value(app, "--costs", arguments_.costs_file, "FILE", "Write the table of costs, for `sluice plan`");
  }

  CLI::App& add_daemon_client(CLI::App& app) {
    app.add_option("URL", arguments_.url,
                   "http://HOST:PORT, https://HOST:PORT or unix:PATH (default: http://127.0.0.1:8000)");
    add_value(app, "--token-file", arguments_.token_file, "FILE",
              "A file with the bearer token (default: $SLUICE_TOKEN)");
    add_plaintext_token(app);
    add_value(app, "--ca-file", arguments_.ca_file, "FILE",
              "The certificates to trust (default: the system's)");
    return app;
  }

  void add_params() {
    CLI::App& app = add("params", "List TVM params, or convert them to or from .npz", params_command,
                        "params model.params -o weights.npz");
    app.add_option("FILE", arguments_.source, "A params file, a .npz file or a TVM module")->required();
    add_value(app, "-o,--output", arguments_.output, "FILE",
              "A .npz file; any other name gets TVM's params format");
  }

  void add_serve() {
    CLI::App& app = add("serve", "Serve over the Open Inference Protocol until SIGTERM or SIGINT",
                        serve_command, "serve model.onnx --stages 2 --name resnet");
    add_source(app)->required(false);
    add_value(app, "--http", arguments_.http, "ADDR",
              "Where to listen (default: 127.0.0.1:8000), or off; port 0 takes a free one");
    add_value(app, "--grpc", arguments_.grpc, "ADDR", "Likewise for gRPC (default: 127.0.0.1:8001)");
    add_value(app, "--control", arguments_.control, "PATH",
              "A Unix socket for status and reload, for this user alone");
    add_value(app, "--tokens", arguments_.tokens_file, "FILE",
              "Callers need one of the bearer tokens in this file");
    CLI::Option* certificate = add_value(app, "--tls-certificate", arguments_.tls_certificate, "FILE",
                                         "Serve over TLS, with this certificate");
    certificate->needs(
        add_value(app, "--tls-key", arguments_.tls_key, "FILE", "The certificate's key")->needs(certificate));
    add_value(app, "--name", arguments_.name, "NAME", "The model's name (default: the source's file name)");
    add_value(app, "--stage", arguments_.stage, "NAME",
              "Serve only this stage of a pipeline, under its name");
    add_value(app, "--queue", arguments_.queue, "N", "Requests that may wait; more get a 503 (default: 64)")
        ->check(CLI::Range(0, 1 << 30));
    add_repeated(app, "--range", arguments_.ranges, "NAME=LEAST:MOST",
                 "Refuse requests with other values in this input");
    add_value(app, "--config", arguments_.config, "FILE", "A daemon file, in place of SOURCE")
        ->excludes("SOURCE", "--name", "--queue", "--device", "--stages", "--cut", "--shape", "--input",
                   "--max-latency", "--max-batch", "--no-replicas", "--contiguous", "--link", "--precision",
                   "--site", "--operators", "--state", "--range", "--stage", "--remote-token-file",
                   "--remote-ca-file", "--remote-timeout", "--remote-in-flight", "--plaintext-token",
                   "--tokens", "--tls-certificate", "--memory", "--max-sequences", "--context", "--engine",
                   "--flush-underflow", "--samples", "--tolerance");
    app.add_flag("--empty", arguments_.empty,
                 "Serve no model, so that `sluice partition` can measure this host")
        ->excludes("SOURCE", "--config");
  }

  CLI::App app_{
      "Sluice cuts a model into stages, gives each its own cores or GPU, and streams requests through them.",
      "sluice"};
  std::map<std::string, Command> commands_;
  Arguments arguments_;
  bool wants_manual_ = false;
  bool wants_completion_ = false;
  bool quiet_ = false;
  bool verbose_ = false;
};

}  // namespace
}  // namespace sluice::cli

int main(int argc, char** argv) {
  using namespace sluice;
  try {
    gpu::cuda::keep_nccl_on_loopback();
    gpu::cuda::ask_for_all_hardware_queues();
    adopt_library_logs();
    if (argc > 1 && argv[1] == worker::kWorkerArgument) return run_worker();
    handle_signals();
    survive_division_faults();
    return cli::CommandLine().run(argc, argv);
  } catch (const std::exception& error) {
    log::write(log::Level::kError, error.what());
    // The Python package asks for this, to raise the exception that says whose fault it was.
    if (!environment_variable("SLUICE_EXIT_WITH_ERROR_CODE").empty())
      return 64 + static_cast<int>(code_of(error));
    return code_of(error) == ErrorCode::kUsage ? cli::kWrongUsage : cli::kFailure;
  }
}

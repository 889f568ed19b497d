#include "engines/python/interpreter.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>

#include "base/environment.h"
#include "base/files.h"
#include "base/log.h"
#include "base/text.h"
#include "platform/affinity.h"
#include "platform/machine.h"
#include "platform/pages.h"
#include "platform/process.h"
#include "tensor/raw_tensor.h"
#include "tensor/signature_json.h"

namespace sluice::python {
namespace {

constexpr std::string_view kScript =
#include "engines/python/sluice_stage.py.inc"
    ;

constexpr timeval kWatchPeriod{.tv_usec = 50'000};
constexpr std::size_t kMostWords = 16384;
constexpr std::uint64_t kTensorAlignment = 64;
constexpr std::uint64_t kAlwaysKeptBytes = std::uint64_t{8} << 20U;
constexpr std::chrono::seconds kTimeToExit{1};

std::string program_of(const PythonClass& python) {
  if (!python.interpreter.empty()) return python.interpreter;
  const std::string_view named = environment_variable("SLUICE_PYTHON");
  return std::string(named.empty() ? "python3" : named);
}

// The end to read, and the end to write.
std::pair<Descriptor, Descriptor> make_pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0)
    fail(ErrorCode::kInternal, "cannot start Python: {}", system_error_text());
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

std::string task_of(const StageFiles& files, const Device& device, bool finds_files) {
  return dump({{"file", std::filesystem::absolute(files.lib).lexically_normal()},
               {"class", files.python.name},
               {"options", Json::parse(files.python.options)},
               {"folder", std::filesystem::absolute(files.python.folder / ".").lexically_normal()},
               {"cpus", pins_threads() ? device.cpus() : allowed_cpus()},
               {"threads", device.cpus().size()},
               {"finds_files", finds_files}});
}

void check_output(const TensorSpec& spec, const Shape& shape) {
  if (!compatible(spec, fixed_spec("", spec.type, shape)))
    fail("it has shape {}, but the class declares {}", format_shape(shape), sluice::describe(spec));
}

}  // namespace

// Nothing in it is trusted: the user's code runs in the process that wrote it.
class Interpreter::Reply {
 public:
  explicit Reply(std::span<const std::int64_t> words) : rest_(words) {}

  std::int64_t next() {
    if (rest_.empty()) fail(ErrorCode::kInternal, "its reply is damaged");
    return std::exchange(rest_, rest_.subspan(1)).front();
  }

  std::span<std::byte> next_range(SharedFile& memory) {
    const std::uint64_t offset = next();
    const std::span<std::byte> range = memory.to_read(offset, next());
    end = std::max(end, offset + range.size());
    return range;
  }

  Tensor next_tensor(const TensorSpec& spec, SharedFile& memory) {
    const std::span<std::byte> range = next_range(memory);
    Shape shape;
    for (std::int64_t rank = next(); rank > 0; --rank) shape.push_back(next());
    check_output(spec, shape);
    require_binary_size(spec.type, shape, range.size(), "size");
    std::shared_ptr<void> buffer = BufferPool::global().acquire(range.size());
    std::ranges::copy(range, static_cast<std::byte*>(buffer.get()));
    return from_binary(spec.type, shape, std::move(buffer), range.size());
  }

  bool failed = false;
  std::uint64_t end = 0;  // of the highest range so far

 private:
  std::span<const std::int64_t> rest_;
};

Interpreter::Interpreter(const StageFiles& files, const Device& device, bool finds_files)
    : class_name_(files.python.name) {
  const std::filesystem::path script = script_folder_.path() / "sluice_stage.py";
  write_file(script, kScript);
  const std::string task = task_of(files, device, finds_files);
  std::ranges::copy(std::as_bytes(std::span(task)), memory_.to_write(0, task.size()).begin());

  std::array<int, 2> sockets{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets.data()) != 0)
    fail(ErrorCode::kInternal, "cannot start Python: {}", system_error_text());
  socket_ = Descriptor(sockets[0]);
  setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &kWatchPeriod, sizeof kWatchPeriod);
  const Descriptor their_socket(sockets[1]);
  auto [output, their_output] = make_pipe();
  output_.emplace(std::move(output), class_name_);
  Descriptor their_lifeline;
  std::tie(their_lifeline, lifeline_) = make_pipe();
  words_ = {std::ssize(task)};
  send();

  const std::string program = program_of(files.python);
  pid_ = spawn(program, {program, script, class_name_},
               {their_output.get(), their_output.get(), their_socket.get(), memory_.descriptor(),
                their_lifeline.get()},
               {SIGINT, SIGTERM, SIGHUP})
             .value_or(0);
  if (pid_ == 0)
    fail("there is no program {}; install Python, or name it as the stage's `interpreter`", quote(program));
}

// An idle process gets a moment to run its exit handlers.
Interpreter::~Interpreter() {
  shutdown(socket_.get(), SHUT_RDWR);
  const auto end = std::chrono::steady_clock::now() + kTimeToExit;
  while (is_idle_ && !has_ended() && std::chrono::steady_clock::now() < end)
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  kill();
}

void Interpreter::kill() {
  if (!status_) {
    ::kill(pid_, SIGKILL);
    status_ = reap(pid_);
  }
  lifeline_ = {};
  output_.reset();
}

bool Interpreter::has_ended() {
  if (int status = -1; !status_ && waitpid(pid_, &status, WNOHANG) != 0) status_ = status;
  return status_.has_value();
}

// Python closes the socket a moment before it exits.
void Interpreter::throw_ending() {
  const auto end = std::chrono::steady_clock::now() + kTimeToExit;
  while (!has_ended() && std::chrono::steady_clock::now() < end)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  kill();
  throw Ended(describe_exit(status_.value_or(-1)));
}

void Interpreter::send() {
  // If the process has gone, `receive` finds out how.
  while (::send(socket_.get(), words_.data(), words_.size() * sizeof(std::int64_t), MSG_NOSIGNAL) < 0 &&
         errno == EINTR)
    continue;
}

Interpreter::Reply Interpreter::receive(const Watch& watch) {
  is_idle_ = false;
  std::array<std::int64_t, kMostWords> received;
  ssize_t size = 0;
  while ((size = recv(socket_.get(), received.data(), sizeof received, 0)) < 0 &&
         (errno == EAGAIN || errno == EINTR)) {
    if (has_ended()) throw_ending();  // a child of its own may hold the socket open
    if (watch) watch();
  }
  if (size <= 0) throw_ending();
  words_.assign(received.begin(), received.begin() + (size / ssize_t{sizeof(std::int64_t)}));
  is_idle_ = true;
  Reply reply(words_);
  reply.failed = reply.next() != 0;
  const std::uint64_t floor = reply.next();
  memory_.to_read(floor, 0);
  floor_ = floor;
  return reply;
}

JsonValue Interpreter::read_json(Reply& reply) {
  return JsonValue::parse(std::string(as_text(reply.next_range(memory_))));
}

// A traceback that repeats is logged once, and then its last line alone.
void Interpreter::throw_failure(Reply& reply) {
  const JsonValue failure = read_json(reply);
  const std::string message = failure.at("message").text();
  const std::string traceback = failure.at("traceback").text();
  if (std::exchange(last_traceback_, traceback) != traceback) {
    for (const std::string_view line : split(traceback, '\n')) log::warning("{}: {}", class_name_, line);
  }
  if (!traceback.empty()) log::warning("{}: {}", class_name_, message);
  const std::string fault = failure.at("fault").text();
  if (fault == "memory") fail(ErrorCode::kTooLarge, "{}", message);
  fail(fault == "caller" ? ErrorCode::kInvalid : ErrorCode::kInternal, "{}", message);
}

Interpreter::Description Interpreter::describe(const Watch& watch) {
  try {
    Reply reply = receive(watch);
    if (reply.failed) throw_failure(reply);
    const JsonValue json = read_json(reply);
    Description description{signature_from(json)};
    for (const JsonValue& file : json.at("files").items()) description.files.emplace_back(file.text());
    return description;
  } catch (const Ended& ended) {
    fail(ErrorCode::kInternal, "its Python process {} while it started", ended.what());
  }
}

void Interpreter::call(const Signature& signature, std::span<const Tensor* const> inputs,
                       std::span<Tensor> outputs, const Watch& watch) {
  words_.assign(1, 0);
  std::uint64_t end = floor_;
  for (const Tensor* const input : inputs) {
    const Tensor raw = as_binary(*input);
    std::ranges::copy(raw.bytes(), memory_.to_write(end, raw.byte_count()).begin());
    words_.insert(words_.end(),
                  {static_cast<std::int64_t>(end), std::ssize(raw.bytes()), std::ssize(input->shape())});
    words_.insert(words_.end(), input->shape().begin(), input->shape().end());
    end = round_up(end + raw.byte_count(), kTensorAlignment);
  }
  words_.front() = static_cast<std::int64_t>(end);
  memory_.to_write(end, 0);
  send();

  Reply reply = receive(watch);
  reply.end = end;
  try {
    if (reply.failed) throw_failure(reply);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      try {
        outputs[i] = reply.next_tensor(signature.outputs[i], memory_);
      } catch (const Error& error) {
        fail(error.code() == ErrorCode::kTooLarge ? error.code() : ErrorCode::kInternal, "output {}: {}",
             quote(signature.outputs[i].name), error.what());
      }
    }
  } catch (const Error&) {
    give_back_a_spike(reply.end);
    throw;
  }
  give_back_a_spike(reply.end);
}

// Pages stay only while two runs in a row have needed them.
void Interpreter::give_back_a_spike(std::uint64_t used) {
  const std::uint64_t before = std::exchange(last_used_, used);
  const std::uint64_t kept = std::max(floor_ + kAlwaysKeptBytes, std::min(before, used));
  if (std::max(before, used) > kept) memory_.discard_from(kept);
}

}  // namespace sluice::python

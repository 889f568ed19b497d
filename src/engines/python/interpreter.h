#pragma once

#include <functional>
#include <optional>

#include "base/clock.h"
#include "base/json_value.h"
#include "base/scratch_dir.h"
#include "engines/python/output_log.h"
#include "engines/python/shared_file.h"
#include "pipeline/stage_files.h"
#include "platform/device.h"
#include "tensor/signature.h"

namespace sluice::python {

// One Python process, with one object of a stage's class. sluice_stage.py is its other end, and describes the
// messages. The process ends when this object or Sluice does. One thread at a time calls it.
class Interpreter {
 public:
  // The process has ended. The message follows "its Python process", as in "died of SIGSEGV".
  class Ended : public Error {
   public:
    explicit Ended(const std::string& how) : Error(ErrorCode::kInternal, how) {}
  };

  struct Description {
    Signature signature;
    std::vector<std::filesystem::path> files;  // that the class was seen to need
  };

  // Called every 50 ms of a wait. It may throw, and a wait for `describe` can then be taken up again.
  using Watch = std::function<void()>;

  // Starts the process, and does not wait for it. With `finds_files`, its description lists them.
  Interpreter(const StageFiles& files, const Device& device, bool finds_files);
  ~Interpreter();
  Interpreter(const Interpreter&) = delete;
  Interpreter& operator=(const Interpreter&) = delete;

  // Waits until the object is constructed, or throws what prevented that. It must succeed once before `call`.
  Description describe(const Watch& watch = {});

  // After Ended, or if `watch` throws, it can take no other call.
  void call(const Signature& signature, std::span<const Tensor* const> inputs, std::span<Tensor> outputs,
            const Watch& watch);

  void kill();

 private:
  class Reply;

  void send();
  Reply receive(const Watch& watch);
  bool has_ended();
  [[noreturn]] void throw_ending();
  JsonValue read_json(Reply& reply);
  [[noreturn]] void throw_failure(Reply& reply);
  void give_back_a_spike(std::uint64_t used);

  const std::string class_name_;
  const ScratchDir script_folder_;
  SharedFile memory_;
  Descriptor socket_;
  std::optional<OutputLog> output_;
  Descriptor lifeline_;  // when this closes, the kernel kills the process and its children
  pid_t pid_ = 0;
  std::optional<int> status_;
  bool is_idle_ = false;

  std::vector<std::int64_t> words_;  // of the message in hand
  std::uint64_t floor_ = 0;          // the memory below holds arrays that the object has kept
  std::uint64_t last_used_ = 0;
  std::string last_traceback_;
};

}  // namespace sluice::python

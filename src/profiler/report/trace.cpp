#include "profiler/report/trace.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>

#include "base/json.h"

namespace sluice {
namespace {

// Written as text: a document of so many events would take ten times the memory.
class TraceWriter {
 public:
  void add_model(const NamedHistory& model, std::size_t most_runs) {
    ++process_;
    name("process_name", 0, model.name);
    std::map<std::uint64_t, std::vector<StageRun>> requests;
    for (const History::Stage& stage : model.history.stages) {
      for (const History::Replica& replica : stage.replicas) {
        name("thread_name", ++thread_, stage.name + " on " + replica.device.name());
        for (const Run& run : replica.runs) requests[run.request].push_back({&run, &stage, thread_});
      }
    }
    const std::size_t stage_count = model.history.stages.size();
    std::size_t room = std::max<std::size_t>(1, most_runs / stage_count);
    for (auto& [request, stage_runs] : requests | std::views::reverse) {
      if (stage_runs.size() < stage_count) continue;
      add_request(stage_runs);
      if (--room == 0) break;
    }
  }

  std::string finish() && {
    if (text_.ends_with(",\n")) text_.resize(text_.size() - 2);
    return std::move(text_) + "\n]}\n";
  }

 private:
  struct StageRun {
    const Run* run;
    const History::Stage* stage;
    std::size_t thread;
  };

  static double microseconds(Clock::duration time) { return 1e6 * seconds_of(time); }

  void name(std::string_view what, std::size_t thread, const std::string& text) {
    fmt::format_to(std::back_inserter(text_),
                   R"({{"ph":"M","name":"{}","pid":{},"tid":{},"args":{{"name":{}}}}},{})", what, process_,
                   thread, dump(text), '\n');
  }

  void add_request(std::vector<StageRun>& stage_runs) {
    std::ranges::sort(stage_runs, {}, [](const StageRun& each) { return each.run->began; });
    ++flow_;
    const auto out = std::back_inserter(text_);
    for (const StageRun& each : stage_runs) {
      const Run& run = *each.run;
      const std::string where = fmt::format(R"("pid":{},"tid":{},"ts":{:.3f})", process_, each.thread,
                                            microseconds(run.began.time_since_epoch()));
      fmt::format_to(out,
                     R"({{"ph":"X","cat":"stage","name":{},{},"dur":{:.3f},)"
                     R"("args":{{"request":{},"queued_us":{:.3f},"transfer_us":{:.3f},)"
                     R"("bytes_in":{},"bytes_out":{}}}}},{})",
                     dump(each.stage->name), where, microseconds(run.ended - run.began), run.request,
                     microseconds(run.began - run.queued), microseconds(run.transfer), run.bytes_in,
                     run.bytes_out, '\n');
      if (stage_runs.size() == 1) continue;
      const char later_phase = &each == &stage_runs.back() ? 'f' : 't';
      fmt::format_to(out, R"({{"ph":"{}","cat":"flow","name":"request","id":{},"bp":"e",{}}},{})",
                     &each == &stage_runs.front() ? 's' : later_phase, flow_, where, '\n');
    }
  }

  std::string text_ = "{\"displayTimeUnit\":\"ms\",\"traceEvents\":[\n";
  std::size_t process_ = 0;
  std::size_t thread_ = 1000;  // apart from the processes' numbers
  std::size_t flow_ = 0;
};

}  // namespace

std::string format_trace(const std::vector<NamedHistory>& models, std::size_t most_runs) {
  TraceWriter writer;
  for (const NamedHistory& model : models) writer.add_model(model, most_runs / models.size());
  return std::move(writer).finish();
}

}  // namespace sluice

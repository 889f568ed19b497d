// sluice._native: the C++ library as it is. python/sluice gives it Python's manners.
#include <nanobind/stl/chrono.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <limits>

#include "arrays.h"

namespace sluice::binding {
namespace {

namespace nb = nanobind;
using namespace nb::literals;

// One request. Its answer is handed over without the GIL.
class Call {
 public:
  // When it ends, it writes `token` to the pipe, as eight bytes.
  Call(Pipeline& pipeline, const nb::dict& arrays, std::optional<double> timeout, int pipe,
       std::uint64_t token, const std::tuple<std::string, bool, bool>& sequence) {
    release_dropped_arrays();
    RequestOptions options{.stop = stop_.get_token(), .sequence = std::make_from_tuple<Sequence>(sequence)};
    if (timeout) {
      const std::chrono::duration<double> seconds(std::clamp(*timeout, 0.0, 1e9));
      options.deadline =
          std::chrono::steady_clock::now() + std::chrono::duration_cast<std::chrono::nanoseconds>(seconds);
    }
    const Tensors inputs = to_tensors(arrays);
    const nb::gil_scoped_release released;
    pipeline.submit(inputs, options, [result = result_, pipe, token](Result given) {
      result->set_value(std::move(given));
      while (write(pipe, &token, sizeof token) < 0 && errno == EINTR) continue;
    });
  }

  void cancel() {
    const nb::gil_scoped_release released;
    stop_.request_stop();
  }

  // Once, after it has ended.
  nb::dict outputs() {
    Result result = result_->get_future().get();
    release_dropped_arrays();
    if (result.error) throw Error(*result.error);
    return to_arrays(std::move(result.outputs));
  }

 private:
  std::stop_source stop_;
  std::shared_ptr<std::promise<Result>> result_ = std::make_shared<std::promise<Result>>();
};

nb::list describe(const std::vector<TensorInfo>& tensors) {
  nb::list described;
  for (const TensorInfo& each : tensors)
    described.append(nb::make_tuple(each.name, static_cast<int>(each.type), each.shape, each.optional));
  return described;
}

nb::list describe_stages(const Pipeline& pipeline) {
  std::vector<StageInfo> stages;
  {
    const nb::gil_scoped_release released;  // it waits for a change of params
    stages = pipeline.stages();
  }
  nb::list described;
  for (const StageInfo& stage : stages)
    described.append(nb::make_tuple(stage.name, stage.devices, describe(stage.params)));
  return described;
}

// Python bounds the requests in flight, where Ctrl-C can end the wait.
Pipeline open_pipeline(const std::filesystem::path& path, const std::string& text,
                       std::vector<std::string> devices, std::optional<std::size_t> stages,
                       std::vector<std::string> cuts, const nb::dict& sample,
                       std::map<std::string, std::string> state, std::size_t max_sequences,
                       std::chrono::steady_clock::duration sequence_timeout, std::string engine,
                       std::string precision, std::optional<double> tolerance,
                       std::filesystem::path samples) {
  const Options options{std::move(devices),
                        stages,
                        std::move(cuts),
                        to_tensors(sample),
                        std::numeric_limits<int>::max(),
                        std::move(state),
                        max_sequences,
                        sequence_timeout,
                        std::move(engine),
                        std::move(precision),
                        tolerance,
                        std::move(samples)};
  const nb::gil_scoped_release released;
  return text.empty() ? Pipeline(path, options) : Pipeline::from_text(text, options);
}

void raise_in_python(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object exception =
        nb::module_::import_("sluice.errors")
            .attr("error_for")(static_cast<int>(error.code()), nb::bytes(error.what()));
    PyErr_SetObject(exception.type().ptr(), exception.ptr());
  }
}

}  // namespace

// NOLINTNEXTLINE(performance-unnecessary-value-param): nanobind declares it.
NB_MODULE(_native, module) {
  nb::register_exception_translator(raise_in_python);
  using Released = nb::call_guard<nb::gil_scoped_release>;

  nb::class_<Pipeline>(module, "Pipeline")
      .def("inputs", [](const Pipeline& self) { return describe(self.inputs()); })
      .def("outputs", [](const Pipeline& self) { return describe(self.outputs()); })
      .def("stages", describe_stages)
      .def("set_params",
           [](Pipeline& self, const std::string& stage, const nb::dict& arrays) {
             const Tensors params = to_tensors(arrays);
             const nb::gil_scoped_release released;
             self.set_params(stage, params);
           })
      .def("load_params", &Pipeline::load_params, Released())
      .def(
          "export",
          [](const Pipeline& self, const std::filesystem::path& folder, bool for_tvm) {
            self.export_to(folder, for_tvm ? Format::kTvm : Format::kBundle);
          },
          Released())
      .def("close", [](Pipeline& self) { const Pipeline closing = std::move(self); }, Released());

  nb::class_<Call>(module, "Call")
      .def(nb::init<Pipeline&, const nb::dict&, std::optional<double>, int, std::uint64_t,
                    const std::tuple<std::string, bool, bool>&>(),
           "pipeline"_a, "arrays"_a, "timeout"_a.none(), "pipe"_a, "token"_a, "sequence"_a)
      .def("cancel", &Call::cancel)
      .def("outputs", &Call::outputs);

  module.def("open", open_pipeline, "path"_a, "text"_a, "devices"_a, "stages"_a.none(), "cuts"_a, "sample"_a,
             "state"_a, "max_sequences"_a, "sequence_timeout"_a, "engine"_a, "precision"_a,
             "tolerance"_a.none(), "samples"_a);
  module.def("read_tensors", [](const std::filesystem::path& path) { return to_arrays(read_tensors(path)); });
  module.def("write_tensors", [](const std::filesystem::path& file, const nb::dict& arrays) {
    write_tensors(file, to_tensors(arrays));
  });
  module.def("release_dropped_arrays", release_dropped_arrays);
  nb::set_leak_warnings(false);  // a thread may still hold a pipeline when the interpreter exits
}

}  // namespace sluice::binding

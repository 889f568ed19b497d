#include "kubernetes/export.h"

#include <set>

#include "base/checksum.h"
#include "base/files.h"
#include "base/folder.h"
#include "base/log.h"
#include "engines/registry.h"
#include "kubernetes/manifests.h"
#include "pipeline/bundle.h"
#include "pipeline/pipeline_file.h"
#include "sites/local/launch.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kLowerCaseAndDigits = "abcdefghijklmnopqrstuvwxyz0123456789";
// Both names, a number and the version fit a label's 63 characters.
constexpr std::size_t kLongestModelName = 28;
constexpr std::size_t kLongestStageName = 19;

// The checksums of the files that were generated, which tell whether they have been edited since.
constexpr std::string_view kRecord = ".generated";
constexpr std::string_view kManifest = "bundle/pipeline.yaml";
constexpr std::array<std::string_view, 5> kGenerated{"Dockerfile", "build-images.sh", "deploy.sh",
                                                     "kubernetes.yaml", "make-secret.sh"};

using kubernetes::Pod;

std::string short_hash(std::string_view text) {
  const std::string checksum = checksum_of_text(text);
  return checksum.substr(checksum.size() - 8);
}

std::string record_of(const fs::path& folder, std::string_view file) {
  return fmt::format("{} {}\n", checksum_of(folder / file), file);
}

void require_no_edits(const fs::path& folder) {
  const std::string record =
      fs::exists(folder / kRecord) ? std::string(MappedFile(folder / kRecord).text()) : "";
  std::vector<std::string_view> files(kGenerated.begin(), kGenerated.end());
  files.push_back(kManifest);
  for (const std::string_view file : files) {
    if (!fs::exists(folder / file) || record.find(record_of(folder, file)) != std::string::npos) continue;
    fail("{} may hold edits, which an export would discard; move it away, or choose another folder",
         (folder / file).string());
  }
}

// A DNS label that begins with a letter.
std::string label_for(std::string_view name, std::size_t longest) {
  std::string label = lower_case(name);
  for (char& c : label) c = kLowerCaseAndDigits.find(c) != std::string_view::npos ? c : '-';
  if (label.empty() || label.front() < 'a') label.insert(0, "x");
  label.resize(std::min(label.size(), longest));
  return label.erase(label.find_last_not_of('-') + 1);
}

bool has_only(std::string_view text, std::string_view others) {
  return text.find_first_not_of(std::string(kLowerCaseAndDigits).append(others)) == std::string_view::npos;
}

// A stage that is another server's model stays on that server, and gets no pod.
bool stays_on_its_host(const Stage& stage) {
  const auto names_a_model = [](const Device& device) {
    return device.is_remote() && !device.address().model.empty();
  };
  return !stage.model->has_files() || std::ranges::any_of(stage.devices, names_a_model);
}

// A library that this host cannot read runs nowhere, as far as can be told here.
bool is_for_a_gpu(const Model& model) {
  return needs_gpu(model) &&
         std::ranges::any_of(kGpuKinds, [&](Device::Kind kind) { return !why_unsupported(model, kind); });
}

Pod stage_pod(const Stage& stage, std::string target) {
  constexpr std::uint64_t kCopiesWhileLoading = 3;
  Pod pod{.target = std::move(target), .arguments = {"--stage=" + stage.name}};
  pod.cpus = std::max<std::size_t>(1, cpus_of(stage.devices).size());
  pod.memory_bytes += kCopiesWhileLoading * stage.model->weight_bytes();
  std::set<std::string> gpus;
  for (const Device& device : stage.devices) {
    if (device.is_gpu() && gpus.insert(device.name()).second)
      pod.arguments.push_back("--device=" +
                              Device::gpu(device.kind(), static_cast<int>(gpus.size() - 1)).name());
  }
  pod.gpus = std::max<std::size_t>(gpus.size(), is_for_a_gpu(*stage.model) ? 1 : 0);
  if (stage.has_remote_replica()) {
    log::warning("stage {} was on {}, and gets one pod with {}; name devices to give it more",
                 quote(stage.name), format_devices(stage.devices), count_of(pod.cpus, "core"));
  }
  return pod;
}

class ClusterExport {
 public:
  ClusterExport(Pipeline pipeline, const KubernetesNames& names)
      : pipeline_(std::move(pipeline)),
        release_{label_for(names.model, kLongestModelName)},
        image_(names.image.empty() ? release_.model : names.image),
        base_(names.base.empty() ? "sluice:" SLUICE_VERSION : names.base),
        build_(base_ + checksum_of("/proc/self/exe")) {
    std::vector<Pod>& pods = release_.pods;
    pods.push_back({release_.model, release_.model, true, {"--name=" + names.model}});
    std::string contents = build_;
    for (const Stage& stage : pipeline_.stages)
      contents += stage.name + checksum_of(stage) + describe(stage.compute);
    release_.version = short_hash(contents);
    for (Stage& stage : pipeline_.stages) {
      if (stays_on_its_host(stage)) {
        // The front's image has no stage's files.
        std::erase_if(stage.devices, std::not_fn(&Device::is_remote));
        continue;
      }
      std::string target = release_.model + "-" + label_for(stage.name, kLongestStageName);
      if (stage_of_.contains(target)) target += fmt::format("--{}", pods.size());
      stage_of_[target] = stage.name;
      Pod& pod = pods.emplace_back(stage_pod(stage, target));
      pod.name = target + "-" + release_.version;
      stage.devices = {Device::parse(fmt::format("grpcs://{}:{}", pod.name, kubernetes::kGrpcPort))};
    }
    require_fit_for_hosts(pipeline_);
  }

  // The tags follow the bundle, the base image and this build of Sluice, so that no node runs a stale image.
  void write(const fs::path& folder) && {
    fs::create_directory(folder / "bundle");
    write_bundle_contents(pipeline_, folder / "bundle");
    const std::string tag = short_hash(build_ + checksum_of(folder / "bundle" / kBundleManifest));
    std::string dockerfile = fmt::format(
        "# An image for each stage, with its files alone, and one for the front.\nARG BASE={0}\nARG "
        "CUDA_BASE={0}-cuda\n",
        base_);
    std::string script =
        "#!/bin/sh\n# Builds the images with $BUILDER, or else docker. Arguments, such as --push, go to its "
        "`build`.\nset -e\ncd "
        "\"$(dirname \"$0\")\"\n";
    for (Pod& pod : release_.pods) {
      pod.image = fmt::format("{}:{}-{}", image_, pod.target, tag);
      dockerfile += fmt::format("\nFROM ${} AS {}\n", pod.gpus > 0 ? "CUDA_BASE" : "BASE", pod.target);
      for (const fs::path& file : files_for(pod, folder))
        dockerfile += fmt::format("COPY --chown={0}:{0} {1} /{1}\n", kubernetes::kUser, file.string());
      script +=
          fmt::format("${{BUILDER:-docker}} build --target {} --tag {} \"$@\" .\n", pod.target, pod.image);
    }
    std::string record = record_of(folder, kManifest);
    const std::array texts{dockerfile, script, release_.deploy_script(), release_.manifests(),
                           release_.secret_script()};
    for (std::size_t i = 0; i < kGenerated.size(); ++i) {
      write_file(folder / kGenerated[i], texts[i]);
      if (kGenerated[i].ends_with(".sh"))
        fs::permissions(folder / kGenerated[i], fs::perms::owner_exec, fs::perm_options::add);
      record += record_of(folder, kGenerated[i]);
    }
    write_file(folder / kRecord, record);
  }

 private:
  std::vector<fs::path> files_for(const Pod& pod, const fs::path& folder) const {
    std::vector<fs::path> files{fs::path("bundle") / kBundleManifest};
    if (!pod.is_front) files.push_back(fs::path("bundle") / stage_of_.at(pod.target));
    if (pod.is_front && pipeline_.sample) files.push_back(fs::path("bundle") / kSampleFile);
    for (const std::string_view name : kTextFiles) {
      if (pod.is_front && fs::exists(folder / "bundle" / name)) files.push_back(fs::path("bundle") / name);
    }
    for (const Stage& stage : pipeline_.stages) {
      const fs::path signature = fs::path("bundle") / stage.name / "graph.json";
      if (pod.is_front && fs::exists(folder / signature)) files.push_back(signature);
    }
    return files;
  }

  Pipeline pipeline_;
  kubernetes::Release release_;
  std::string image_;
  std::string base_;
  std::string build_;
  std::map<std::string, std::string> stage_of_;  // by target
};

}  // namespace

// Stage and image names go into a Dockerfile, a script and arguments in which Kubernetes expands variables.
void require_kubernetes_destination(const Pipeline& pipeline, const KubernetesNames& names,
                                    const fs::path& folder) {
  for (const Stage& stage : pipeline.stages) {
    if (!has_only(lower_case(stage.name), "_-") || stage.name == "stats")
      fail("{}: for Kubernetes a stage's name needs letters, digits, '_' and '-' alone, and not 'stats'",
           stage.where.text());
  }
  for (const Stage& stage : pipeline.stages) {
    if (!names.base.empty() || stays_on_its_host(stage) || !can_read(*stage.model)) continue;
    if (const std::string_view needs = engine_for(*stage.model).needs_installed(); !needs.empty())
      fail("{}: its pod needs {}; add them to Sluice's image, and name that with --base-image",
           stage.where.text(), needs);
  }
  const auto has_another_engine = [](const Stage& stage) {
    return !stage.compute.engine.empty() && stage.compute.engine != onnxruntime_engine().name();
  };
  if (names.base.empty() && std::ranges::any_of(pipeline.stages, has_another_engine))
    log::warning(
        "without sluice-openvino, its pods run in ONNX Runtime; name an image that has it with --base-image");
  if (names.base.empty() && pipeline.language && pipeline.language->has_tokenizer())
    log::warning(
        "for text, the front needs Python with numpy, tokenizers and jinja2; name an image that has them "
        "with --base-image");
  if (!has_only(names.image, "._-/:") || names.image.starts_with('-') ||
      names.image.find(':', names.image.rfind('/') + 1) != std::string::npos)
    fail(ErrorCode::kUsage, "{} is not an image's repository; write it like HOST/team/model, without a tag",
         quote(names.image));
  if (!has_only(lower_case(names.base), "._-/:@") || names.base.starts_with('-'))
    fail(ErrorCode::kUsage, "{} is not an image; write it like HOST/team/sluice:TAG", quote(names.base));
  const bool is_export = fs::exists(folder / kRecord);
  if (is_export) require_bundle_destination(folder / "bundle");
  require_replaceable(folder, "Kubernetes export", [&](const fs::path& file) {
    return is_export && (*file.begin() == "bundle" || file == kRecord ||
                         std::ranges::count(kGenerated, file.native()) > 0);
  });
  require_no_edits(folder);
}

void write_kubernetes(const Pipeline& pipeline, const KubernetesNames& names, const fs::path& folder) {
  require_kubernetes_destination(pipeline, names, folder);
  write_whole_folder(folder, [&](const fs::path& staged) { ClusterExport(pipeline, names).write(staged); });
}

}  // namespace sluice

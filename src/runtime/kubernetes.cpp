#include "runtime/kubernetes.h"

#include <set>

#include "core/files.h"
#include "core/log.h"
#include "pipeline/bundle.h"
#include "pipeline/checksum.h"
#include "pipeline/folder.h"
#include "runtime/kubernetes_objects.h"
#include "runtime/launch.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kLowerCaseAndDigits = "abcdefghijklmnopqrstuvwxyz0123456789";
constexpr std::size_t kLongestHalfName = 28;  // two, with a number, fit a label's 63

// A DNS label that begins with a letter.
std::string label_for(std::string_view name) {
  std::string label = lower_case(name);
  for (char& c : label) c = kLowerCaseAndDigits.find(c) != std::string_view::npos ? c : '-';
  if (label.empty() || label.front() < 'a') label.insert(0, "x");
  label.resize(std::min(label.size(), kLongestHalfName));
  return label.erase(label.find_last_not_of('-') + 1);
}

bool has_only(std::string_view text, std::string_view others) {
  return text.find_first_not_of(std::string(kLowerCaseAndDigits).append(others)) == std::string_view::npos;
}

// One that is another server's model stays there.
bool stays_on_its_host(const Stage& stage) {
  const auto names_a_model = [](const Device& device) {
    return device.is_remote() && !device.address().model.empty();
  };
  return !stage.model->has_files() || std::ranges::any_of(stage.devices, names_a_model);
}

// A library that this host cannot read runs nowhere, as far as can be told here.
bool is_for_a_gpu(const StageModel& model) {
  return model.needs_gpu() &&
         std::ranges::any_of(kGpuKinds, [&](Device::Kind kind) { return !model.obstacle_to(kind); });
}

kubernetes::Pod stage_pod(const Stage& stage, std::string name) {
  constexpr std::uint64_t kCopiesWhileLoading = 3;
  kubernetes::Pod pod{.name = std::move(name), .arguments = {"--stage=" + stage.name}};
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
        name_(label_for(names.model)),
        image_(names.image.empty() ? name_ : names.image) {
    pods_.push_back({.name = name_, .is_entrance = true, .arguments = {"--name=" + names.model}});
    for (Stage& stage : pipeline_.stages) {
      if (stays_on_its_host(stage)) {
        // The entrance's image has no stage's files.
        std::erase_if(stage.devices, std::not_fn(&Device::is_remote));
        continue;
      }
      std::string name = name_ + "-" + label_for(stage.name);
      if (index_of(pods_, name)) name += fmt::format("--{}", pods_.size());
      pods_.push_back(stage_pod(stage, name));
      stage_of_[name] = stage.name;
      stage.devices = {Device::parse(fmt::format("grpc://{}:{}", name, kubernetes::kGrpcPort))};
    }
    require_fit_for_hosts(pipeline_);
  }

  // The tag follows the bundle, so that applying a new export rolls every pod.
  void write(const fs::path& folder) && {
    fs::create_directory(folder / "bundle");
    write_bundle_contents(pipeline_, folder / "bundle");
    const std::string checksum = checksum_of(folder / "bundle" / kBundleManifest);
    std::string dockerfile =
        "# An image for each stage, with its files alone, and one for the entrance.\nARG "
        "BASE=sluice:" SLUICE_VERSION "\nARG CUDA_BASE=sluice:" SLUICE_VERSION "-cuda\n";
    std::string script =
        "#!/bin/sh\n# Builds the images. Arguments, such as --push, go to `docker build`.\nset -e\ncd "
        "\"$(dirname \"$0\")\"\n";
    for (kubernetes::Pod& pod : pods_) {
      pod.image = fmt::format("{}:{}-{}", image_, pod.name, checksum.substr(checksum.size() - 12));
      dockerfile += fmt::format("\nFROM ${} AS {}\n", pod.gpus > 0 ? "CUDA_BASE" : "BASE", pod.name);
      for (const fs::path& file : files_for(pod, folder))
        dockerfile += fmt::format("COPY --chown={0}:{0} {1} /{1}\n", kubernetes::kUser, file.string());
      script += fmt::format("docker build --target {} --tag {} \"$@\" .\n", pod.name, pod.image);
    }
    write_file(folder / "Dockerfile", dockerfile);
    write_file(folder / "build-images.sh", script);
    fs::permissions(folder / "build-images.sh", fs::perms::owner_exec, fs::perm_options::add);
    write_file(folder / "kubernetes.yaml", kubernetes::format_manifests(name_, pods_));
  }

 private:
  std::vector<fs::path> files_for(const kubernetes::Pod& pod, const fs::path& folder) const {
    std::vector<fs::path> files{fs::path("bundle") / kBundleManifest};
    if (!pod.is_entrance) files.push_back(fs::path("bundle") / stage_of_.at(pod.name));
    for (const Stage& stage : pipeline_.stages) {
      const fs::path signature = fs::path("bundle") / stage.name / "graph.json";
      if (pod.is_entrance && fs::exists(folder / signature)) files.push_back(signature);
    }
    return files;
  }

  Pipeline pipeline_;
  std::string name_;
  std::string image_;
  std::vector<kubernetes::Pod> pods_;
  std::map<std::string, std::string> stage_of_;  // by pod
};

}  // namespace

// These names go into a Dockerfile, a script and arguments in which Kubernetes expands variables.
void require_kubernetes_destination(const Pipeline& pipeline, const KubernetesNames& names,
                                    const fs::path& folder) {
  for (const Stage& stage : pipeline.stages) {
    if (!has_only(lower_case(stage.name), "_-") || stage.name == "stats")
      fail("{}: for Kubernetes a stage's name needs letters, digits, '_' and '-' alone, and not 'stats'",
           stage.where.text());
  }
  if (!has_only(names.image, "._-/:") || names.image.starts_with('-') ||
      names.image.find(':', names.image.rfind('/') + 1) != std::string::npos)
    fail(ErrorCode::kUsage, "{} is not an image's repository; write it like HOST/team/model, without a tag",
         quote(names.image));
  const bool is_export = fs::exists(folder / "kubernetes.yaml") && fs::exists(folder / "build-images.sh");
  if (is_export) require_bundle_destination(folder / "bundle");
  require_replaceable(folder, "Kubernetes export", [&](const fs::path& file) {
    return is_export && (*file.begin() == "bundle" || file == "Dockerfile" || file == "build-images.sh" ||
                         file == "kubernetes.yaml");
  });
}

void write_kubernetes(const Pipeline& pipeline, const KubernetesNames& names, const fs::path& folder) {
  require_kubernetes_destination(pipeline, names, folder);
  write_whole_folder(folder, [&](const fs::path& staged) { ClusterExport(pipeline, names).write(staged); });
}

}  // namespace sluice

#include "kubernetes/manifests.h"

#include <fmt/ranges.h>

#include "base/json.h"

namespace sluice::kubernetes {
namespace {

constexpr std::string_view kPodObjects =
#include "kubernetes/pod.yaml.inc"
    ;
constexpr std::string_view kNetworkPolicy =
#include "kubernetes/policy.yaml.inc"
    ;
constexpr std::string_view kSecretScript =
#include "kubernetes/make-secret.sh.inc"
    ;
constexpr std::string_view kDeployScript =
#include "kubernetes/deploy.sh.inc"
    ;

template <typename... Fields>
std::string fill(std::string_view text, const Release& release, Fields... fields) {
  return fmt::format(fmt::runtime(text), fmt::arg("model", release.model),
                     fmt::arg("version", release.version),
                     fmt::arg("secret", release.model + "-" + release.version), std::move(fields)...);
}

// The image and the arguments are quoted with {:?}.
std::string objects_of(const Pod& pod, const Release& release) {
  Json resources{{"cpu", std::to_string(pod.cpus)}, {"memory", fmt::format("{}Mi", pod.memory_bytes >> 20U)}};
  if (pod.gpus > 0) resources["nvidia.com/gpu"] = std::to_string(pod.gpus);
  Json secrets = Json::array();
  for (const char* key :
       pod.is_front ? std::vector{"token", "ca.crt"} : std::vector{"token", "ca.crt", "tls.crt", "tls.key"})
    secrets.push_back({{"key", key}, {"path", key}});
  const std::string links = fmt::format(
      R"("--remote-token-file=/links/token", "--remote-ca-file=/links/ca.crt", {})",
      pod.is_front
          ? R"("--remote-in-flight=32")"
          : R"("--tokens=/links/token", "--tls-certificate=/links/tls.crt", "--tls-key=/links/tls.key")");
  return fill(
      kPodObjects, release, fmt::arg("pod", pod.name), fmt::arg("role", pod.is_front ? "entrance" : "stage"),
      fmt::arg("image", pod.image),
      fmt::arg("arguments", fmt::format("{:?}, {}", fmt::join(pod.arguments, ", "), links)),
      fmt::arg("resources", dump(resources)), fmt::arg("secrets", dump(secrets)),
      fmt::arg("scheme", pod.is_front ? "HTTP" : "HTTPS"),
      fmt::arg("headless",
               pod.is_front ? "" : "  clusterIP: \"None\"  # the front spreads requests over the pods\n"),
      fmt::arg("user", kUser), fmt::arg("grpc_port", kGrpcPort));
}

}  // namespace

std::string Release::manifests() const {
  std::string text;
  for (const Pod& pod : pods) text += objects_of(pod, *this);
  return text + fill(kNetworkPolicy, *this);
}

std::string Release::secret_script() const {
  std::vector<std::string> names;
  for (const Pod& pod : pods) names.push_back("DNS:" + pod.name);
  return fill(kSecretScript, *this, fmt::arg("names", fmt::to_string(fmt::join(names, ","))));
}

std::string Release::deploy_script() const {
  return fill(kDeployScript, *this);
}

}  // namespace sluice::kubernetes

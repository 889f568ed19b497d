#include "partitioner/plan.h"

namespace sluice {

std::string describe_forecast(const Forecast& forecast) {
  return fmt::format(
      "predicted {:.1f} requests/s and a latency of {:.4g} ms; the bottleneck is {}; the lower bound is "
      "{:.4g} ms for each request, a gap of {:.1f}%",
      forecast.rate, 1000 * forecast.latency, forecast.bottleneck, 1000 * forecast.lower_bound(),
      100 * forecast.gap);
}

}  // namespace sluice

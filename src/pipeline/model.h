#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "pipeline/stage_files.h"
#include "pipeline/symbolic.h"
#include "tensor/signature.h"

namespace sluice {

class Format;
class Model;
using ModelPtr = std::shared_ptr<const Model>;

// A stage's graph and weights, as its format has read them. It runs nothing: an Engine does. Immutable.
class Model {
 public:
  virtual ~Model() = default;

  virtual const Format& format() const = 0;
  virtual const Signature& signature() const = 0;
  virtual std::uint64_t weight_bytes() const = 0;
  virtual std::size_t node_count() const = 0;

  // The weights that can be replaced.
  virtual std::vector<TensorSpec> weight_specs() const = 0;

  // The same model with copies of these in place of some of its weights. Each must fit its spec.
  virtual ModelPtr with_weights(const std::vector<NamedTensor>& weights) const = 0;

  // Writes a portable copy into an empty folder, and returns the names of its files.
  virtual StageFiles save(const std::filesystem::path& folder) const = 0;

  // What its outputs are for a batch, given its inputs, of which those that have defaults may be absent.
  // Nothing if its graph cannot be followed.
  virtual std::optional<std::vector<SymbolicTensor>> follow_rows(
      const std::vector<std::optional<SymbolicTensor>>& /*inputs*/, Symbols& /*symbols*/) const {
    return std::nullopt;
  }

  // The same model with tensors in place of outputs that no client could be sent. Null if it has none such.
  virtual ModelPtr with_plain_outputs() const { return nullptr; }

  // A model of which only the signature has been read reads the rest now, and throws if it cannot.
  virtual const Model& contents() const { return *this; }
  virtual bool has_files() const { return true; }  // one that is only on a server has none

  // The model as its format's own class, for that format's code and its engines.
  template <typename Concrete>
  const Concrete& as() const {
    return dynamic_cast<const Concrete&>(contents());
  }
};

// False for a remote stage whose files are not here, or are for another processor.
inline bool can_read(const Model& model) {
  try {
    model.contents();
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace sluice

#pragma once

#include "base/snapshot.h"
#include "pipeline/model.h"

namespace sluice {

// A kind of model file. It reads, writes and cuts, and runs nothing. Each has one object.
class Format {
 public:
  virtual ~Format() = default;

  // `lib` is a file or a folder that exists.
  virtual bool recognizes(const std::filesystem::path& lib) const = 0;

  virtual bool takes_companions() const { return false; }  // see StageFiles

  // Reads every file through the snapshot.
  virtual ModelPtr read(const StageFiles& files, Snapshot& snapshot) const = 0;

  // Reads a signature from the text of a stage's `json` and the names of its bound inputs. Nothing if the
  // text is another format's.
  virtual std::optional<Signature> read_signature(std::string_view /*json*/,
                                                  const std::vector<std::string>& /*inputs*/) const {
    return std::nullopt;
  }
};

}  // namespace sluice

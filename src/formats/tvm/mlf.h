#pragma once

#include <optional>

#include "base/snapshot.h"
#include "formats/tvm/unpack.h"
#include "pipeline/stage_files.h"

// Model Library Format, in which microTVM exported a model's kernels unlinked.
namespace sluice::tvm {

bool is_mlf_folder(const std::filesystem::path& folder);

// The files of an archive that the user has unpacked, from the snapshot.
Members take_mlf_folder(const std::filesystem::path& folder, Snapshot& snapshot);

// The members by their names from the archive's top, which may be a folder in it. Nothing for another kind of
// archive.
std::optional<Members> as_mlf(const Members& members);

// Links the model in `folder`, which is empty. An AOT model gets a graph of one node, and no params.
StageFiles build_mlf(const Members& members, const ArchiveOptions& options,
                     const std::filesystem::path& folder);

}  // namespace sluice::tvm

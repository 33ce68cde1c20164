#include "train/checkpoint.h"

#include <zlib.h>

#include <charconv>

#include "core/check.h"
#include "ebb/ops/random.h"
#include "formats/stored_array.h"

namespace ebb::train {
namespace {

constexpr const char* kFormat = "ebb checkpoint";
constexpr const char* kVersion = "1";

std::string weight_key(const Learner& learner) { return "weight/" + learner.name; }

// Over the metadata and the tensors, each in the order of its names.
std::string checksum_of(NamedTensors tensors, Metadata metadata) {
  metadata.erase("checksum");
  std::sort(tensors.begin(), tensors.end(), [](const auto& a, const auto& b) { return a.first < b.first; });
  uint32_t sum = 0;
  const auto add = [&](const std::string& text) {
    sum = checksum(sum, std::as_bytes(std::span(text.c_str(), text.size() + 1)));
  };
  for (const auto& [key, value] : metadata) add(key + "=" + value);
  for (const auto& [name, x] : tensors) {
    add(name + "=" + to_string(type_of(x)));
    sum = checksum(sum, bytes_in(x));
  }
  return fmt::format("{:08x}", sum);
}

void require_identity(Metadata& metadata, const Metadata& identity) {
  require(metadata["format"] == kFormat, "it is not a checkpoint of ebb train");
  require(metadata["version"] == kVersion, "its version is {}, and this Ebb reads version {}",
          quote(metadata["version"]), kVersion);
  for (const auto& [key, value] : identity) {
    require(metadata[key] == value, "it belongs to another {}: it has {}, and this run has {}", key,
            quote(metadata[key]), quote(value));
  }
}

int64_t read_checkpoint(const std::string& path, std::span<Learner> learners, const Metadata& identity) {
  const InputFile file(path);
  Metadata metadata;
  std::vector<StoredArray> arrays;
  try {
    arrays = index_safetensors(file, &metadata);
  } catch (const Error& error) {
    fail("it is damaged: {}", error.what());
  }
  require_identity(metadata, identity);

  std::map<std::string, Learner*, std::less<>> by_name;
  for (Learner& learner : learners) by_name[learner.name] = &learner;
  NamedTensors tensors;
  Tensor random_state;
  for (const auto& [key, dtype, sizes, offset, big_endian, fortran_order, compressed] : arrays) {
    const std::string kind = key.substr(0, key.find('/'));
    const auto owner = by_name.find(key.substr(std::min(key.size(), kind.size() + 1)));
    require(key == "random" || owner != by_name.end(), "it is damaged: it holds {}, which is not trained",
            quote(key));
    const Tensor x = kind == "weight" ? owner->second->value.detach() : Tensor::allocate(dtype, sizes);
    require(x.dtype() == dtype && x.sizes() == sizes, "it is damaged: {} has the wrong type", quote(key));
    file.read(offset, bytes_in(x));
    tensors.emplace_back(key, x);
    if (key == "random") {
      random_state = x;
    } else if (kind != "weight") {
      owner->second->state.emplace_back(kind, x);
    }
  }
  require(metadata["checksum"] == checksum_of(tensors, metadata), "it is damaged: its checksum differs");
  set_rng_state(random_state);
  const std::string& text = metadata["step"];
  int64_t step = -1;
  std::from_chars(text.data(), text.data() + text.size(), step);
  require(step >= 0, "it is damaged: its step is {}", quote(text));
  return step;
}

}  // namespace

uint32_t checksum(uint32_t before, std::span<const std::byte> bytes) {
  if (bytes.empty()) return before;  // zlib takes a null pointer as a request to start again.
  return crc32_z(before, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

void save_checkpoint(const std::string& path, List<Learner> learners, int64_t step,
                     const Metadata& identity) {
  NamedTensors tensors{{"random", get_rng_state()}};
  for (const Learner& learner : learners) {
    tensors.emplace_back(weight_key(learner), learner.value);
    for (const auto& [key, x] : learner.state) {
      if (x) tensors.emplace_back(key + "/" + learner.name, x);
    }
  }
  Metadata metadata = identity;
  metadata.insert({{"format", kFormat}, {"version", kVersion}, {"step", std::to_string(step)}});
  const std::string sum = checksum_of(tensors, metadata);
  metadata["checksum"] = sum;
  save_safetensors(path, tensors, metadata);
}

int64_t load_checkpoint(const std::string& path, std::span<Learner> learners, const Metadata& identity) try {
  return read_checkpoint(path, learners, identity);
} catch (const Error&) {
  rethrow_within(fmt::format("cannot resume from {}", printable(path)));
}

}  // namespace ebb::train

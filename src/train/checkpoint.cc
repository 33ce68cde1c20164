#include "train/checkpoint.h"

#include <zlib.h>

#include <charconv>

#include "core/check.h"
#include "ebb/ops/random.h"
#include "formats/stored_array.h"
#include "ops/backend.h"
#include "ops/device.h"

namespace ebb::train {
namespace {

constexpr const char* kFormat = "ebb checkpoint";
constexpr const char* kVersion = "2";

// A checkpoint's checksum is a CRC-32 over the metadata and then the tensors, each sorted by name.
uint32_t checksum_of(const Metadata& metadata) {
  uint32_t sum = 0;
  for (const auto& [key, value] : metadata) {
    if (key != "checksum") sum = checksum(sum, key + "=" + value + '\0');
  }
  return sum;
}

uint32_t with_tensor(uint32_t sum, const std::string& name, const Type& type,
                     std::span<const std::byte> elements) {
  return checksum(checksum(sum, name + "=" + to_string(type) + '\0'), elements);
}

void require_identity(Metadata metadata, const Metadata& identity) {
  require(metadata["format"] == kFormat, "it is not a checkpoint of ebb train");
  require(metadata["version"] == "1" || metadata["version"] == kVersion,
          "its version is {}, and this Ebb reads versions 1 to {}", quote(metadata["version"]), kVersion);
  const auto require_same = [&](const std::string& key, const std::string& value) {
    require(metadata[key] == value, "it belongs to another {}: it has {}, and this run has {}", key,
            quote(metadata[key]), quote(value));
  };
  // The model is compared first: if it differs, the other differences are only consequences.
  require_same("model", identity.at("model"));
  for (const auto& [key, value] : identity) require_same(key, value);
}

}  // namespace

uint32_t checksum(uint32_t before, std::span<const std::byte> bytes) {
  if (bytes.empty()) return before;  // zlib takes a null pointer as a request to start again.
  return crc32_z(before, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

uint32_t checksum(uint32_t before, std::string_view text) {
  return checksum(before, std::as_bytes(std::span(text)));
}

uint32_t checksum(uint32_t before, const InputFile& file, int64_t offset, int64_t length) {
  std::vector<std::byte> piece;
  for (int64_t done = 0; done < length; done += std::ssize(piece)) {
    piece.resize(std::min<int64_t>(1 << 18, length - done));
    file.read(offset + done, piece);
    before = checksum(before, piece);
  }
  return before;
}

Metadata peek_at_checkpoint(const std::string& path) try {
  Metadata metadata;
  index_safetensors(InputFile(path), &metadata);
  return metadata["format"] == kFormat ? metadata : Metadata();
} catch (const Error&) {
  return {};
}

void save_checkpoint(const std::string& path, const NamedTensors& tensors, optim::Optimizer& optimizer,
                     int64_t step, const Metadata& identity) {
  NamedTensors saved{{"random", get_rng_state()}};
  for (const auto& [name, tensor] : tensors) {
    saved.emplace_back("weight/" + name, tensor);
    if (!tensor.requires_grad()) continue;
    for (const auto& [kind, x] : optimizer.state(tensor)) {
      if (x) saved.emplace_back(fmt::format("{}/{}", kind, name), x);
    }
  }
  std::ranges::sort(saved, {}, &NamedTensors::value_type::first);
  Metadata metadata = identity;
  metadata.insert({{"format", kFormat}, {"version", kVersion}, {"step", std::to_string(step)}});
  uint32_t sum = checksum_of(metadata);
  for (const auto& [name, x] : saved) sum = with_tensor(sum, name, type_of(x), bytes_in(readable_on_host(x)));
  metadata["checksum"] = hexadecimal(sum);
  save_safetensors(path, saved, metadata);
}

int64_t load_checkpoint(const std::string& path, const NamedTensors& tensors, optim::Optimizer& optimizer,
                        const Metadata& identity) try {
  const InputFile file(path);
  Metadata metadata;
  std::vector<StoredArray> arrays;
  try {
    arrays = index_safetensors(file, &metadata);
  } catch (const Error& error) {
    fail("it is damaged: {}", error.what());
  }
  require_identity(metadata, identity);

  const std::map<std::string, Tensor> by_name(tensors.begin(), tensors.end());
  std::ranges::sort(arrays, {}, &StoredArray::name);
  uint32_t sum = checksum_of(metadata);
  Tensor random_state;
  for (const StoredArray& array : arrays) {
    const std::string& key = array.name;
    const std::string kind = key.substr(0, key.find('/'));
    const auto owner = by_name.find(key.substr(std::min(key.size(), kind.size() + 1)));
    const bool is_known = owner != by_name.end() && (kind == "weight" || owner->second.requires_grad());
    require(key == "random" || is_known, "it is damaged: it holds {}, which is not trained", quote(key));
    const Tensor x = kind == "weight" ? owner->second.detach() : Tensor::allocate(array.dtype, array.sizes);
    // Version 1 kept a weight in the model's own half type.
    require((x.dtype() == array.dtype || is_half(array.dtype)) && x.sizes() == array.sizes,
            "it is damaged: {} has the wrong type", quote(key));
    write_from_host(x, [&](const Tensor& on_host) {
      read_widening(on_host, array.dtype, [&](std::span<std::byte> elements) {
        file.read(array.offset, elements);
        sum = with_tensor(sum, key, {array.dtype, array.sizes}, elements);
      });
    });
    if (key == "random") {
      random_state = x;
    } else if (kind != "weight") {
      optimizer.state(owner->second).emplace_back(kind, x);
    }
  }
  require(metadata["checksum"] == hexadecimal(sum), "it is damaged: its checksum differs");
  set_rng_state(random_state);
  const std::string& text = metadata["step"];
  int64_t step = -1;
  std::from_chars(text.data(), text.data() + text.size(), step);
  require(step >= 0, "it is damaged: its step is {}", quote(text));
  return step;
} catch (const Error&) {
  rethrow_within(fmt::format("cannot resume from {}", printable(path)));
}

std::string hexadecimal(uint32_t sum) { return fmt::format("{:08x}", sum); }

}  // namespace ebb::train

// Most changes to a protobuf's bytes break the lengths around them, and get no further than the parser. This
// mutator changes one field of one nested message, and writes the lengths again. It needs no schema.
#include <algorithm>
#include <cstring>
#include <limits>
#include <map>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <random>
#include <string>
#include <vector>

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t capacity);

namespace {

using protozero::pbf_wire_type;
using Random = std::minstd_rand;

/// The encoded fields; none if this is not a message.
std::vector<std::string> fields_of(const std::string& message) try {
  std::vector<std::string> fields;
  for (protozero::pbf_reader reader(message); reader;) {
    const char* start = reader.data().data();
    reader.next();
    reader.skip();
    fields.emplace_back(start, reader.data().data());
  }
  return fields;
} catch (const protozero::exception&) {
  return {};
}

int64_t awkward_integer(Random& random) {
  if (random() % 3 != 0) return static_cast<int64_t>(random() % 16) - 3;
  constexpr int kShifts[] = {0, 0, 1, 2, 23, 31, 32, 47, 55, 58};
  const int64_t limit = std::numeric_limits<int64_t>::max() >> kShifts[random() % std::size(kShifts)];
  return random() % 3 == 0 ? -limit - static_cast<int64_t>(random() % 2) : limit;
}

std::string mutate_bytes(std::string bytes, Random& random) {
  if (!bytes.empty() && bytes.size() % 8 == 0 && random() % 4 != 0) {  // Perhaps a tensor of sizes.
    const int64_t value = awkward_integer(random);
    std::memcpy(&bytes[random() % (bytes.size() / 8) * 8], &value, 8);
    return bytes;
  }
  const size_t size = bytes.size();
  bytes.resize(size + 8);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
  return bytes;
}

bool is_text(const std::string& bytes) {
  return !bytes.empty() &&
         std::all_of(bytes.begin(), bytes.end(), [](char c) { return c >= ' ' && c <= '~'; });
}

/// A misspelt name is refused at once, so most stay, and most of the rest become one seen under the same tag.
std::string mutate_text(uint32_t tag, const std::string& text, Random& random) {
  static std::map<uint32_t, std::vector<std::string>> seen;
  std::vector<std::string>& others = seen[tag];
  if (others.size() < 300 && std::find(others.begin(), others.end(), text) == others.end())
    others.push_back(text);
  if (random() % 4 != 0) return text;
  return random() % 8 == 0 ? mutate_bytes(text, random) : others[random() % others.size()];
}

std::string mutate_message(const std::string& message, Random& random);

std::string mutate_field(const std::string& field, Random& random) {
  protozero::pbf_reader reader(field);
  reader.next();
  const uint32_t tag = reader.tag();  // Reading the value clears it.
  std::string changed;
  protozero::pbf_writer writer(changed);
  if (reader.wire_type() == pbf_wire_type::varint) {
    writer.add_int64(tag, awkward_integer(random));
  } else if (reader.wire_type() == pbf_wire_type::length_delimited) {
    const std::string bytes = reader.get_string();
    writer.add_string(tag, is_text(bytes) ? mutate_text(tag, bytes, random) : mutate_message(bytes, random));
  } else {
    changed = field;
    changed.back() = static_cast<char>(random());  // A float's sign and exponent.
  }
  return changed;
}

std::string mutate_message(const std::string& message, Random& random) {
  std::vector<std::string> fields = fields_of(message);
  if (fields.empty()) return mutate_bytes(message, random);
  // Longer fields hold more to change.
  std::vector<double> weights;
  for (const std::string& field : fields) weights.push_back(static_cast<double>(field.size() + 8));
  std::string& field = fields[std::discrete_distribution<size_t>(weights.begin(), weights.end())(random)];
  switch (random() % 96) {
    case 0: field.clear(); break;
    case 1: field += field; break;
    case 2: std::swap(field, fields[random() % fields.size()]); break;
    default: field = mutate_field(field, random);
  }
  std::string changed;
  for (const std::string& each : fields) changed += each;
  return changed;
}

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity, unsigned seed) {
  Random random(seed);
  if (random() % 16 == 0) return LLVMFuzzerMutate(data, size, capacity);
  const std::string original(data, data + size);
  std::string changed = original;
  for (int attempt = 0; attempt < 20 && changed == original; ++attempt)
    changed = mutate_message(original, random);
  if (changed.size() > capacity) return LLVMFuzzerMutate(data, size, capacity);
  std::memcpy(data, changed.data(), changed.size());
  return changed.size();
}

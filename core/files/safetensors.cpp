#include "core/files/safetensors.hpp"

#include <set>

#include "core/base/file.hpp"
#include "core/base/json.hpp"
#include "core/eager/host_data.hpp"
#include "core/memory/stowage.hpp"
#include "core/runtime/tracer.hpp"
#include "registry/limits.hpp"

namespace opdock::core {
namespace {

constexpr std::string_view kMetadata = "__metadata__";
constexpr int64_t kLengthBytes = 8;

constexpr std::array<NamedDType, 13> kCodes{{
    {DType::kBool, "BOOL"},
    {DType::kInt8, "I8"},
    {DType::kInt16, "I16"},
    {DType::kInt32, "I32"},
    {DType::kInt64, "I64"},
    {DType::kUInt8, "U8"},
    {DType::kUInt16, "U16"},
    {DType::kUInt32, "U32"},
    {DType::kUInt64, "U64"},
    {DType::kFloat16, "F16"},
    {DType::kBFloat16, "BF16"},
    {DType::kFloat32, "F32"},
    {DType::kFloat64, "F64"},
}};

// A tensor and an entry of the metadata may have the same name.
void check_names(const Value& map, od_code code) {
  std::set<std::pair<std::string_view, bool>> names;
  for (const Value& item : map.items()) {
    if (!names.emplace(item.key(), item.kind() == OD_STRING).second) {
      fail(code, '"', escaped(item.key()), "\" is there twice");
    }
  }
}

// JSON would change any other bytes, and the file would not load back as it was.
void check_utf8(const std::string& string) {
  if (parse_json(to_json(string)).string() != string) {
    fail(OD_INVALID_ARGUMENT, to_json(string), " cannot be saved, because it is not UTF-8");
  }
}

// A host whose maps cannot repeat a key writes "__metadata__.w" for the namesake of a tensor "w".
std::string metadata_name(const std::string& key, const Value& map) {
  if (!key.starts_with(text(kMetadata, '.'))) return key;
  std::string name = key.substr(kMetadata.size() + 1);
  const Value* namesake = map.find(name);
  const bool is_free = namesake != nullptr && namesake->is_tensor() &&
                       std::ranges::count(map.items(), name, &Value::key) == 1;
  return is_free ? name : key;
}

// One tensor, as the header gives it.
struct Entry {
  std::string name;
  DescriptorRef desc;
  int64_t begin;  // after the header
};

Shape counts_of(const Value& list) {
  Shape counts;
  for (const Value& item : list.items()) {
    if (item.integer() < 0) fail(OD_BAD_FILE, list.key(), " has a negative entry");
    counts.push_back(item.integer());
  }
  return counts;
}

Entry read_entry(const Value& entry, const Device& cpu) {
  if (entry.kind() != OD_MAP) fail(OD_BAD_FILE, "it is not a JSON object");
  const std::string& code = entry["dtype"].string();
  const auto* known = std::ranges::find(kCodes, code, &NamedDType::name);
  if (known == kCodes.end()) fail(OD_UNSUPPORTED, "dtype \"", escaped(code), "\" is not supported");
  const DescriptorRef desc = plain_descriptor(raw(known->dtype), counts_of(entry["shape"]), cpu);
  const Shape range = counts_of(entry["data_offsets"]);
  if (range.size() != 2 || range[1] - range[0] != desc->bytes()) {
    fail(OD_BAD_FILE, name_of(desc->dtype()), ' ', desc->shape(), " has ", desc->bytes(),
         " bytes, but its data_offsets are ", range);
  }
  return {entry.key(), desc, range[0]};
}

// Nothing is allocated for a tensor until the file is known to have its bytes, and only its.
void check_coverage(std::vector<Entry> entries, int64_t data_bytes) {
  std::ranges::sort(entries, {},
                    [](const Entry& entry) { return std::pair(entry.begin, entry.desc->bytes()); });
  int64_t end = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != end) {
      fail(OD_BAD_FILE, "tensor \"", escaped(entry.name), "\" starts at byte ", entry.begin,
           " of the data, but the one before it ends at ", end);
    }
    end += entry.desc->bytes();
  }
  if (end != data_bytes) {
    fail(OD_BAD_FILE, "the tensors have ", end, " bytes, but ", data_bytes, " follow the header");
  }
}

// What is read as an InputFile is.
struct FileInMemory {
  int64_t size() const { return std::ssize(bytes); }
  void peek(int64_t offset, std::span<std::byte> target) const {
    std::ranges::copy(bytes.subspan(offset, target.size()), target.begin());
  }
  void read(int64_t offset, std::span<std::byte> target) const { peek(offset, target); }
  static void confirm() {}

  std::span<const std::byte> bytes;
};

template <class File>
uint64_t read_header_length(const File& file) {
  uint64_t length = 0;
  if (file.size() < kLengthBytes) fail(OD_BAD_FILE, "it is too short for a safetensors file");
  file.peek(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length > static_cast<uint64_t>(file.size() - kLengthBytes)) {
    const std::string_view start(reinterpret_cast<const char*>(&length), sizeof(length));
    if (start.starts_with("PK\3\4"))
      fail(OD_BAD_FILE, "it is an archive, such as .pt or .npz, not a safetensors file");
    if (start == "version ")
      fail(OD_BAD_FILE, "it is a Git LFS pointer, not the tensors; run `git lfs pull`");
    fail(OD_BAD_FILE, "it is cut short, or is not a safetensors file");
  }
  if (length > registry::kMaxHeaderBytes) {
    fail(OD_BAD_FILE, "its header has more than ", registry::kMaxHeaderBytes, " bytes");
  }
  return length;
}

// Runs `work`. Whatever it finds wrong is the file's fault, at `where`.
template <class Work>
auto blaming(const std::string& where, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    const bool is_kept = error.code() == OD_UNSUPPORTED || error.code() == OD_OUT_OF_MEMORY ||
                         error.code() == OD_CANCELLED;
    fail(is_kept ? error.code() : OD_BAD_FILE, where, ": ", error.what());
  }
}

template <class File>
Value load(Context& context, File& file) {
  std::string json(read_header_length(file), '\0');
  file.read(kLengthBytes, std::as_writable_bytes(std::span(json)));
  const Value header = blaming("its header", [&] { return parse_json(json); });
  if (header.kind() != OD_MAP) fail(OD_BAD_FILE, "its header is not a JSON object");
  check_names(header, OD_BAD_FILE);
  std::vector<Entry> entries;
  for (const Value& item : header.items()) {
    if (item.key() == kMetadata) continue;
    entries.push_back(blaming(text("tensor \"", escaped(item.key()), '"'),
                              [&] { return read_entry(item, context.runtime().cpu()); }));
  }
  const int64_t start = kLengthBytes + std::ssize(json);
  check_coverage(entries, file.size() - start);

  Value map = Value::map();
  std::vector<std::vector<std::byte>> raw_bools;
  for (const Entry& entry : entries) {
    context.stop_if_cancelled();
    TensorRef tensor = create(context, entry.desc, [&](std::span<std::byte> bytes) {
      if (entry.desc->dtype() != DType::kBool) return file.read(start + entry.begin, bytes);
      // The tensor turns them into 0 and 1, but the file confirms them as they are.
      file.read(start + entry.begin, raw_bools.emplace_back(bytes.size()));
      std::ranges::copy(raw_bools.back(), bytes.begin());
    });
    map.push_back(named(entry.name, opdock::Tensor(od_get_api(), tensor.detach())));
  }
  file.confirm();
  if (const Value* metadata = header.find(kMetadata); metadata && !metadata->is_none()) {
    if (metadata->kind() != OD_MAP) fail(OD_BAD_FILE, "its metadata is not a JSON object");
    check_names(*metadata, OD_BAD_FILE);
    for (const Value& item : metadata->items()) {
      if (item.kind() != OD_STRING)
        fail(OD_BAD_FILE, escaped(item.key()), ": expected a string in the metadata");
      map.push_back(item);
    }
  }
  return map;
}

struct Contents {
  std::string json;
  std::vector<const Value*> tensors;
  int64_t bytes;  // of the whole file
};

// `path` is for errors.
Contents contents_of(const Value& map, const std::string& path) {
  if (map.kind() != OD_MAP) {
    fail(OD_WRONG_TYPE, "what is saved must be a map, not ", Value::name_of_kind(map.kind()));
  }
  check_names(map, OD_INVALID_ARGUMENT);
  Value metadata = Value::map();
  std::vector<const Value*> tensors;
  for (const Value& item : map.items()) {
    check_utf8(item.key());
    if (item.kind() == OD_STRING) {
      check_utf8(item.string());
      metadata.push_back(named(metadata_name(item.key(), map), item));
    } else if (item.is_tensor() && item.key() != kMetadata) {
      tensors.push_back(&item);
    } else {
      fail(OD_WRONG_TYPE, '"', item.key(), "\" cannot be saved as ",
           Value::name_of_kind(item.kind()));
    }
  }
  // With the widest elements first, all are aligned for a reader that maps the file.
  std::ranges::stable_sort(tensors, std::greater(),
                           [](const Value* item) { return size_of(item->tensor().dtype()); });

  Value header = Value::map();
  if (!metadata.items().empty()) header.push_back(named(std::string(kMetadata), metadata));
  int64_t end = 0;
  for (const Value* item : tensors) {
    const DescView desc = item->tensor().desc();
    const int64_t begin = std::exchange(end, end + desc.elements() * size_of(desc.dtype()));
    const auto code = std::ranges::find(kCodes, desc.dtype(), &NamedDType::dtype)->name;
    header.push_back(
        named(item->key(), Value::map({named("dtype", code), named("shape", desc.shape()),
                                       named("data_offsets", Shape{begin, end})})));
  }
  if (const int64_t count = count_json_values(header); count > kMostJsonValues) {
    fail(OD_INVALID_ARGUMENT, "cannot write ", path, ": its header needs ", count,
         " values, but one of more than ", kMostJsonValues, " could not be loaded");
  }
  std::string json = to_json(header);
  json.resize(ceil_div(std::ssize(json), kLengthBytes) * kLengthBytes, ' ');
  const uint64_t length = json.size();
  if (length > registry::kMaxHeaderBytes) {
    fail(OD_INVALID_ARGUMENT, "cannot write ", path, ": its names and strings need a header of ",
         length, " bytes, but one of more than ", registry::kMaxHeaderBytes,
         " could not be loaded");
  }

  const int64_t bytes = kLengthBytes + std::ssize(json) + end;
  return {std::move(json), std::move(tensors), bytes};
}

void write_contents(Context& context, const Contents& contents,
                    const std::function<void(std::span<const std::byte>)>& write) {
  const uint64_t length = contents.json.size();
  write(std::as_bytes(std::span(&length, 1)));
  write(std::as_bytes(std::span(contents.json)));
  std::vector<std::byte> staged;
  for (const Value* item : contents.tensors) {
    Tensor& tensor = real(context, *static_cast<Tensor*>(item->tensor().get()));
    const Loan loan(tensor.storage());
    if (tensor.device().is_host() && tensor.desc().is_plain()) {
      write({tensor.data(), static_cast<size_t>(tensor.desc().bytes())});
    } else {
      staged.resize(tensor.desc().bytes());
      read(context, tensor, staged);
      write(staged);
    }
  }
}

}  // namespace

void save_safetensors(Context& context, const std::string& path, const Value& map) {
  const Contents contents = contents_of(map, path);
  AtomicFile file(path);
  write_contents(context, contents, [&](std::span<const std::byte> bytes) { file.write(bytes); });
  file.commit();
}

TensorRef save_safetensors(Context& context, const Value& map) {
  const Contents contents = contents_of(map, "the tensors");
  const DescriptorRef desc =
      plain_descriptor(OD_UINT8, Shape{contents.bytes}, context.runtime().cpu());
  return create(context, desc, [&](std::span<std::byte> file) {
    auto next = file.begin();
    write_contents(context, contents, [&](std::span<const std::byte> bytes) {
      next = std::ranges::copy(bytes, next).out;
    });
  });
}

Value load_safetensors(Context& context, std::span<const std::byte> file) {
  const FileInMemory source{file};
  return blaming("the file in memory", [&] { return load(context, source); });
}

Value load_safetensors(Context& context, const std::string& path) {
  InputFile file(path);
  return blaming(path, [&] { return load(context, file); });
}

}  // namespace opdock::core

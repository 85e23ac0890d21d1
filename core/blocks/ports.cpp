#include "core/blocks/ports.hpp"

#include "registry/limits.hpp"
#include "registry/spelling.hpp"

namespace opdock::core {

Port Port::read(const od_port* foreign) {
  const od_port raw = registry::read_sized(foreign, "a port");
  Port port{given(raw.name, "a port's name")};
  if (raw.dtype != 0) port.dtype = static_cast<DType>(raw.dtype);
  if (port.dtype && name_of(*port.dtype) == "unknown") {
    fail(OD_WRONG_TYPE, "port \"", port.name, "\" has the unknown dtype ", raw.dtype);
  }
  if (raw.rank > registry::kMaxRank) {
    fail(OD_INVALID_ARGUMENT, "port \"", port.name, "\" has rank ", raw.rank,
         ", which is above the limit of ", registry::kMaxRank);
  }
  if (raw.rank != OD_UNKNOWN) {
    const Ints extents = given(raw.shape, raw.rank, "a port's extents");
    if (std::ranges::any_of(extents, [](int64_t extent) { return extent < OD_UNKNOWN; })) {
      fail(OD_INVALID_ARGUMENT, "port \"", port.name, "\" has a negative extent in ", extents);
    }
    port.shape.emplace(extents.begin(), extents.end());
    for (size_t axis = 0; raw.axes != nullptr && axis < extents.size(); ++axis)
      port.axes.push_back(registry::or_empty(raw.axes[axis]));
  }
  return port;
}

bool Port::fits(Ints extents) const {
  return !shape || std::ranges::equal(*shape, extents, [](int64_t wanted, int64_t extent) {
    return wanted == OD_UNKNOWN || wanted == extent;
  });
}

std::string Port::expectation() const {
  std::string extents;
  for (const int64_t extent : shape.value_or(Shape())) {
    extents += (extents.empty() ? "" : ", ") + (extent == OD_UNKNOWN ? "?" : text(extent));
  }
  return text(dtype ? name_of(*dtype) : "a tensor", shape ? " (" + extents + ")" : "");
}

void Port::check(const char* what, const Descriptor& desc) const {
  const bool right_dtype = dtype.value_or(desc.dtype()) == desc.dtype();
  if (!right_dtype || !fits(desc.shape())) {
    fail(right_dtype ? OD_INVALID_ARGUMENT : OD_WRONG_TYPE, what, " \"", name, "\" is ",
         name_of(desc.dtype()), ' ', desc.shape(), ", but must be ", expectation());
  }
}

std::string Port::open_extents(const Descriptor& desc) const {
  std::string extents;
  for (int axis = 0; axis < desc.rank(); ++axis) {
    if (shape && (*shape)[axis] != OD_UNKNOWN) continue;
    const bool is_named = !axes.empty() && !axes[axis].empty();
    extents += text(extents.empty() ? ", whose axis " : " and axis ", axis,
                    is_named ? text(" (\"", axes[axis], "\")") : "", " is ", desc.extent(axis));
  }
  return text("input \"", name, '"', extents);
}

Value Port::report() const {
  Value names = shape ? Value::list() : Value();
  for (size_t axis = 0; shape && axis < shape->size(); ++axis)
    names.push_back(axes.empty() || axes[axis].empty() ? Value() : Value(axes[axis]));
  return Value::map({named("name", name), named("dtype", dtype ? Value(name_of(*dtype)) : Value()),
                     named("shape", shape ? Value(*shape) : Value()),
                     named("axes", std::move(names))});
}

Ports::Ports(std::span<const od_port* const> ports) {
  for (const od_port* foreign : ports) {
    Port port = Port::read(foreign);
    if (std::ranges::find(ports_, port.name, &Port::name) != ports_.end()) {
      fail(OD_INVALID_ARGUMENT, "two ports are named \"", port.name, '"');
    }
    ports_.push_back(std::move(port));
  }
}

std::vector<std::optional<Shape>> Ports::shapes() const {
  std::vector<std::optional<Shape>> all;
  all.reserve(ports_.size());
  for (const Port& port : ports_) all.push_back(port.shape);
  return all;
}

bool Ports::sizes_vary() const {
  return std::ranges::any_of(ports_, [](const Port& port) {
    if (!port.shape) return false;
    const Ints lengths = Ints(*port.shape).subspan(port.shape->size() > 1 ? 1 : 0);
    return std::ranges::count(lengths, OD_UNKNOWN) > 0;
  });
}

Few<od_value> Ports::bind(std::span<const od_value> arguments) const {
  Few<od_value> bound(ports_.size(), od_value{});
  for (size_t position = 0; position < arguments.size(); ++position) {
    const od_value& argument = arguments[position];
    size_t index = position;
    if (argument.key != nullptr) {
      index = std::ranges::find(ports_, argument.key, &Port::name) - ports_.begin();
      if (index == ports_.size()) {
        fail(OD_NOT_FOUND, "there is no input \"", argument.key, '"',
             registry::suggestion(argument.key, names()));
      }
    } else if (index >= ports_.size()) {
      fail(OD_INVALID_ARGUMENT, "got ", arguments.size(), " inputs, but takes ", ports_.size(),
           ": ", registry::listed(names()));
    }
    if (bound[index].kind != OD_NONE) {
      fail(OD_INVALID_ARGUMENT, "input \"", ports_[index].name, "\" is given twice");
    }
    const Port& port = ports_[index];
    if (argument.kind != OD_TENSOR) {
      fail(OD_WRONG_TYPE, "input \"", port.name, "\" must be ", port.expectation(), ", not ",
           Value::name_of_kind(argument.kind));
    }
    port.check("input", static_cast<Tensor*>(given(argument.as.tensor, "an input"))->desc());
    bound[index] = {nullptr, OD_TENSOR, 0, argument.as};
  }

  std::vector<std::string> missing;
  for (size_t i = 0; i < ports_.size(); ++i) {
    if (bound[i].kind == OD_NONE)
      missing.push_back(text('"', ports_[i].name, "\", ", ports_[i].expectation()));
  }
  if (!missing.empty()) fail(OD_INVALID_ARGUMENT, "missing input ", registry::listed(missing));
  return bound;
}

Value Ports::report() const {
  Value list = Value::list();
  for (const Port& port : ports_) list.push_back(port.report());
  return list;
}

std::vector<std::string> Ports::names() const {
  std::vector<std::string> names(ports_.size());
  std::ranges::transform(ports_, names.begin(), &Port::name);
  return names;
}

}  // namespace opdock::core
